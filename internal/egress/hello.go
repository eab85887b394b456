package egress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

const (
	recordHandshake = 22
	recordHeader    = 5
	maxRecord       = 16 << 10
	typeClientHello = 1
	messageHeader   = 4
	extServerName   = 0
	extECH          = 0xfe0d
)

var errHello = errors.New("malformed ClientHello")

type clientHello struct {
	serverName string
	ech        bool
}

// readHello reads a whole ClientHello, however it is split into segments and
// records, and returns the bytes that it took.
func readHello(r io.Reader) (raw []byte, hello clientHello, err error) {
	var taken bytes.Buffer
	r = io.TeeReader(io.LimitReader(r, maxOpening), &taken)
	var message []byte
	for want := messageHeader; len(message) < want; {
		var header [recordHeader]byte
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return nil, hello, err
		}
		size := int(binary.BigEndian.Uint16(header[3:]))
		if header[0] != recordHandshake || header[1] != 3 || size == 0 || size > maxRecord {
			return nil, hello, errHello
		}
		message = append(message, make([]byte, size)...)
		if _, err := io.ReadFull(r, message[len(message)-size:]); err != nil {
			return nil, hello, err
		}
		if len(message) >= messageHeader {
			want = messageHeader + int(binary.BigEndian.Uint32(message)&0xffffff)
		}
	}
	hello, err = parseHello(message)
	return taken.Bytes(), hello, err
}

// parseHello refuses whatever a server could read as a different name: trailing
// bytes, a repeated extension, or a list of names.
func parseHello(message cryptobyte.String) (clientHello, error) {
	var hello clientHello
	var kind uint8
	var body, skipped, extensions cryptobyte.String
	ok := message.ReadUint8(&kind) && kind == typeClientHello && message.ReadUint24LengthPrefixed(&body) && message.Empty() &&
		body.Skip(2+32) && // version and random
		body.ReadUint8LengthPrefixed(&skipped) && // session
		body.ReadUint16LengthPrefixed(&skipped) && // cipher suites
		body.ReadUint8LengthPrefixed(&skipped) && // compression
		(body.Empty() || (body.ReadUint16LengthPrefixed(&extensions) && body.Empty()))
	for ok && !extensions.Empty() {
		var id uint16
		var data, list, name cryptobyte.String
		ok = extensions.ReadUint16(&id) && extensions.ReadUint16LengthPrefixed(&data)
		if ok && id == extServerName {
			ok = hello.serverName == "" && data.ReadUint16LengthPrefixed(&list) && data.Empty() &&
				list.ReadUint8(&kind) && kind == 0 && list.ReadUint16LengthPrefixed(&name) && list.Empty() && !name.Empty()
			hello.serverName = string(name)
		}
		hello.ech = hello.ech || id == extECH
	}
	if !ok {
		return clientHello{}, errHello
	}
	return hello, nil
}
