package config

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestStorageSettings(t *testing.T) {
	const bucket = "endpoint: 'https://s3.example.test/', bucket: logs, credentials_file: key"
	parse := func(keys string) (*Config, error) { return Parse("f", "/etc", []byte("storage: {"+keys+"}")) }
	must.Equal(t, "a bucket", must.Get(parse(bucket+", prefix: /ci/one")).Storage,
		Storage{Endpoint: "https://s3.example.test", Bucket: "logs", Region: "us-east-1", Prefix: "ci/one/", CredentialsFile: "/etc/key"})
	must.Equal(t, "a folder", must.Get(parse("dir: shared")).Storage, Storage{Dir: "/etc/shared"})
	for keys, want := range map[string]string{
		"":                                       "needs endpoint, bucket and credentials_file",
		"bucket: logs":                           "needs endpoint, bucket and credentials_file",
		bucket + ", dir: x":                      "either a folder or a bucket",
		bucket + ", prefix: a/../b":              "is not a prefix",
		bucket + ", region: eu west":             "is not a region",
		"bucket: My_Logs":                        "not the name of a bucket",
		"endpoint: s3.example.test":              "write a URL",
		"endpoint: https://s3.example.test/logs": "no user, path or query",
		"endpoint: 'https://id:hunter2@s3.example.test'":                                  "no user, path or query",
		"endpoint: http://s3.example.test, bucket: logs, credentials_file: k, ca_file: c": "of no use without TLS",
	} {
		_, err := parse(keys)
		must.Fail(t, err, want)
		must.Lack(t, fmt.Sprint(err), "hunter2")
	}
}

func TestDatabaseAndStorageComeTogether(t *testing.T) {
	const database, storage = "database: postgres://db.example.test/firebreak\n", "storage: {dir: shared}\n"
	check := func(file string) string { return fmt.Sprint(must.Get(Parse("f", "/etc", []byte(file))).CheckServe()) }
	must.Contain(t, check(database), "a database and no storage")
	must.Contain(t, check(storage), "storage and no database")
	must.Lack(t, check(database+storage)+check("{}"), "storage")
}
