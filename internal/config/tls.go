package config

// TLS says how the daemon gets a certificate. With none it speaks plain HTTP, for a proxy in front.
type TLS struct {
	CertFile, KeyFile string
}

func (t *TLS) read(v value, file func(string) (string, error)) {
	v.Fields(fields{"cert_file": parsed(&t.CertFile, file), "key_file": parsed(&t.KeyFile, file)}, nil)
}
