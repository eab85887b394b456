package qemu

func readCounter() int64
