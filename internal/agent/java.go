package agent

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// javaStore is for a JDK that the job downloads.
const javaStore = scriptDir + "/cacerts"

// trustInJava adds to each JDK's own store. The only other way is JAVA_TOOL_OPTIONS, which every JVM announces on stderr.
func (s system) trustInJava(certificates [][]byte, bundle string) error {
	var all [][]byte
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			all = append(all, block.Bytes)
		}
	}
	jdks := slices.Concat(
		[]string{s.env["JAVA_HOME"], s.prefixOf("java"), "/usr/lib*/jvm/*", "/usr/java/*", "/usr/local/*", "/opt/*", "/opt/java/*"},
		s.find(s.homes(), ".sdkman/candidates/java/*"),
	)
	stores := append(s.find(jdks, "lib/security/*cacerts", "jre/lib/security/*cacerts"), "/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
	return errors.Join(s.write(javaStore, string(keyStore{}.with(all).encode())), s.edit(stores, func(content string) string {
		store, err := readKeyStore([]byte(content))
		if err != nil {
			fmt.Fprintln(os.Stderr, "firebreak-agent: a JDK's cacerts is left as it is:", err)
			return content
		}
		return string(store.with(certificates).encode())
	}))
}

// keyStore is the entries of a JKS file, as they are written. Every JDK reads that format, whichever it came with.
type keyStore struct {
	count   uint32
	entries []byte
}

const jksHeader = "\xfe\xed\xfe\xed\x00\x00\x00\x02"

func (k keyStore) with(certificates [][]byte) keyStore {
	for _, der := range certificates {
		k = k.withEntry("", der)
	}
	return k
}

func (k keyStore) withEntry(alias string, der []byte) keyStore {
	const trustedCertificate, maxAlias = 2, 1024
	// Beyond ASCII, Java has a UTF-8 of its own.
	if alias == "" || len(alias) > maxAlias || strings.ContainsFunc(alias, func(r rune) bool { return r < ' ' || r > '~' }) {
		alias = fmt.Sprintf("firebreak-%.8x", sha256.Sum256(der))
	}
	be := binary.BigEndian
	b := be.AppendUint32(k.entries, trustedCertificate)
	b = append(be.AppendUint16(b, uint16(len(alias))), strings.ToLower(alias)...)
	b = append(be.AppendUint64(b, 0), "\x00\x05X.509"...) // when it was added, and its type
	return keyStore{k.count + 1, append(be.AppendUint32(b, uint32(len(der))), der...)}
}

func (k keyStore) encode() []byte {
	file := append(binary.BigEndian.AppendUint32([]byte(jksHeader), k.count), k.entries...)
	// The format's check: the usual password in UTF-16, a fixed phrase, and the content.
	sum := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), file...))
	return append(file, sum[:]...)
}

func readKeyStore(file []byte) (keyStore, error) {
	rest, ok := bytes.CutPrefix(file, []byte(jksHeader))
	if !ok {
		return readPKCS12(file)
	}
	if len(rest) >= 4+sha1.Size {
		if k := (keyStore{binary.BigEndian.Uint32(rest), bytes.Clone(rest[4 : len(rest)-sha1.Size])}); bytes.Equal(k.encode(), file) {
			return k, nil
		}
	}
	return keyStore{}, errors.New("it is damaged, or its password is not the usual one")
}

// The parts of PKCS #12 that a store with no password has. Those of JDK 18 and later are so.
type (
	pfx struct {
		Version int
		Content octets
		MAC     asn1.RawValue `asn1:"optional"`
	}
	octets struct {
		Type asn1.ObjectIdentifier
		Data []byte `asn1:"explicit,tag:0"`
	}
	certificateBag struct {
		Type        asn1.ObjectIdentifier
		Certificate octets         `asn1:"explicit,tag:0"`
		Attributes  []bagAttribute `asn1:"set,optional"`
	}
	bagAttribute struct {
		Type   asn1.ObjectIdentifier
		Values asn1.RawValue
	}
)

var friendlyName = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 20}

func readPKCS12(file []byte) (k keyStore, err error) {
	unreadable := errors.New("it is neither JKS nor PKCS #12 without a password")
	var outer pfx
	var safes []octets
	if _, err = asn1.Unmarshal(file, &outer); err == nil {
		_, err = asn1.Unmarshal(outer.Content.Data, &safes)
	}
	if err != nil {
		return k, unreadable
	}
	for _, safe := range safes {
		var bags []certificateBag
		if _, err := asn1.Unmarshal(safe.Data, &bags); err != nil {
			return k, unreadable
		}
		for _, bag := range bags {
			var alias string
			for _, attribute := range bag.Attributes {
				if attribute.Type.Equal(friendlyName) {
					_, _ = asn1.Unmarshal(attribute.Values.Bytes, &alias)
				}
			}
			k = k.withEntry(alias, bag.Certificate.Data)
		}
	}
	return k, nil
}
