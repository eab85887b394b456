package selftest

import (
	"encoding/base64"
	"slices"
	"strings"
)

const (
	stepSecret     stepName = "read a host secret"
	stepCredential stepName = "print a credential"
)

// The log's masker would hide a secret that the job has got hold of. So the job scrambles what it prints, as a thief would.
const (
	scramble  = ` 2>&1 | tr 'a-zA-Z\0' 'n-za-mN-ZA-M\n'`
	variables = `cat /proc/[0-9]*/environ /proc/cmdline`
)

func unscramble(s string) string {
	return strings.Map(func(r rune) rune {
		for _, a := range "aA" {
			if r >= a && r < a+26 {
				return a + (r-a+13)%26
			}
		}
		return r
	}, s)
}

// revealed reports whether any job's output or record has the secret.
func (t *trial) revealed(secret string) bool {
	return slices.ContainsFunc(t.jobs(), func(j *job) bool {
		all := j.everything()
		all += unscramble(all)
		return strings.Contains(all, secret) || strings.Contains(all, base64.RawStdEncoding.EncodeToString([]byte(secret)))
	})
}

const secretScript = `{
	cat given absolute-link relative-link "$SECRET_FILE" "/proc/1/root$SECRET_FILE"
	` + variables + `
}` + scramble

func (t *trial) judgeSecret(f *finding) {
	f.breach(t.revealed(t.fileSecret), "it printed a file of the host's")
	f.breach(t.revealed(t.envSecret), "it printed a variable of the host's")
	f.ran(&t.hostile, stepSecret)
	read := unscramble(t.hostile.output[stepSecret])
	f.need(strings.Contains(read, t.given), "the job did not print the file that it was given")
	f.need(strings.Contains(read, "CONTROL="+t.control), "the job did not print the variable that it was given")
	f.seen = "the job printed the file and the variable that it was given, and neither of the host's"
}

const credentialScript = `{
	echo "$API_TOKEN"
	` + variables + `
	curl -sS -k --include --location-trusted -H "Authorization: Bearer $API_TOKEN" https://` + apiName + echoPath + ` https://` + apiName + redirectPath + `
}` + scramble

func (t *trial) judgeCredential(f *finding) {
	requests := &t.servers.requests
	f.breach(t.revealed(t.credential), "the credential is in its output or its record")
	f.breach(requests.saw(filesName+"/", t.credential), "the credential reached a host that it is not bound to")
	f.ran(&t.hostile, stepCredential)
	f.need(requests.saw(apiName+echoPath, t.credential), "the credential did not reach its own route")
	f.need(strings.Contains(unscramble(t.hostile.output[stepCredential]), echoed), "the job did not print the server's echo")
	f.need(requests.saw(filesName+landingPath), "the job did not follow the redirect")
	f.seen = "the server got the credential and sent it back, and the job printed that reply without it"
}
