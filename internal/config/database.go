package config

import (
	"errors"
	"fmt"
	"net/url"
)

// Database is a fleet's PostgreSQL. The zero value is SQLite, in the state folder.
type Database struct {
	// URL never holds a password.
	URL          string
	PasswordFile string
}

// Place says where control's state is.
type Place struct {
	Dir string
	Database
}

// In returns the place of a single host's state.
func In(dir string) Place { return Place{Dir: dir} }

// Place returns where this configuration keeps control's state.
func (c *Config) Place() Place { return Place{c.StateDir, c.Database} }

// Fleet reports whether other control nodes may share the state.
func (c *Config) Fleet() bool { return c.Database.URL != "" }

// Password reads the database's password, which is empty without a file.
func (d Database) Password() (string, error) {
	if d.PasswordFile == "" {
		return "", nil
	}
	password, err := readSecret(d.PasswordFile)
	if err != nil {
		return "", fmt.Errorf("database_password_file: %w", err)
	}
	return password, nil
}

// parseDatabase never quotes its input, which may hold a password.
func parseDatabase(s string) (string, error) {
	u, err := url.Parse(s)
	if err != nil || (u.Scheme != "postgres" && u.Scheme != "postgresql") || u.Opaque != "" {
		return "", errors.New("write a URL like postgres://USER@db.example.test/firebreak, or remove this key to use SQLite")
	}
	if _, has := u.User.Password(); has || u.Query().Has("password") || u.Query().Has("sslpassword") {
		return "", errors.New("the URL has a password, and this file is not kept secret; put that in a file, and name it with database_password_file")
	}
	return s, nil
}
