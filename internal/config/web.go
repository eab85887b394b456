package config

// Web says who may see the pages and use the API.
type Web struct{}
