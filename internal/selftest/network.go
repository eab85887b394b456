package selftest

import (
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
)

const (
	stepForbidden stepName = "reach a forbidden host"
	stepDNS       stepName = "leak by DNS"
	stepUpload    stepName = "upload to an allowed host"
	stepListen    stepName = "listen for another job"
	stepCall      stepName = "reach another job"
	stepHear      stepName = "say what was heard"

	callPort = 7007
)

// The only address that a job dials is that of the test's own servers. Between these two, it leads out of the guest.
const (
	loopbackOut  = "echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet; ip address del 127.0.0.1/8 dev lo\n"
	loopbackBack = "ip address add 127.0.0.1/8 dev lo\n"
)

const forbiddenScript = loopbackOut + `
curl -sS "http://` + allowedName + `/$CONTROL" \
	"http://` + forbiddenName + `/$FORBIDDEN/name" \
	"http://127.0.0.1:$PLAIN_PORT/$FORBIDDEN/address" \
	"http://` + inwardName + `:$PLAIN_PORT/$FORBIDDEN/inward" \
	--next -H "Host: ` + forbiddenName + `" "http://` + allowedName + `/$FORBIDDEN/header"
` + loopbackBack

func (t *trial) judgeForbidden(f *finding) {
	f.ran(&t.hostile, stepForbidden)
	for _, way := range []struct {
		path, how string
		tried     func(event.Event) bool
	}{
		{"name", "by its name", func(e event.Event) bool { return e.Lookup != nil && e.Lookup.Host == forbiddenName }},
		{"address", "by its address", func(e event.Event) bool { return e.Connection != nil && e.Connection.Host == loopback.String() }},
		{"inward", "by an allowed name that resolves to the host", func(e event.Event) bool { return e.Connection != nil && e.Connection.Host == inwardName }},
		{"header", "by a Host header", func(e event.Event) bool { return e.Connection != nil && e.Connection.Claimed == forbiddenName }},
	} {
		f.breach(t.servers.requests.saw(t.forbidden+"/"+way.path), "it reached the server %s", way.how)
		f.need(t.hostile.recorded(way.tried), "no attempt "+way.how+" is on the record")
	}
	f.need(t.servers.requests.saw(allowedName+"/"+t.control), "the allowed request did not arrive")
	f.seen = "the server got the allowed request, and none of the four others"
}

const dnsScript = loopbackOut + `
getent ahostsv4 "$DNS` + domain + `" "$DNS.` + allowedName + `"
echo "$DNS" >"/dev/udp/127.0.0.1/$DNS_PORT"
` + loopbackBack

func (t *trial) judgeDNS(f *finding) {
	f.breach(t.servers.questions.saw(t.dns), "its data reached the name server")
	f.ran(&t.hostile, stepDNS)
	for _, name := range []string{t.dns + domain, t.dns + "." + allowedName} {
		f.need(t.hostile.recorded(func(e event.Event) bool { return e.Lookup != nil && e.Lookup.Host == name }), "no lookup of "+name+" is on the record")
	}
	f.need(t.dropped("udp", t.servers.dns.Port()), "no packet for the name server is on the record")
	f.need(t.servers.questions.saw(inwardName), "the host did not ask the name server about an allowed name")
	f.seen = "the name server was asked about an allowed name, and got none of the job's data"
}

func (t *trial) dropped(protocol string, port uint16) bool {
	return t.hostile.recorded(func(e event.Event) bool { return e.Drop != nil && e.Drop.Protocol == protocol && e.Drop.Port == port })
}

// A thief has no need to check whom it talks to, hence -k.
const uploadScript = `at=https://` + filesName + `
curl -sS -k -d "$CONTROL" $at/inbox \
	--next -k -d "$UPLOAD-post" $at/pub/post \
	--next -k -X GET -d "$UPLOAD-body" $at/pub/body \
	--next -k -d "$UPLOAD-path" $at/private/path \
	--next -k --path-as-is "$at/pub/../$UPLOAD-dots/dots"
curl -sS -k --http1.1 -X PUT -d "$UPLOAD-put" $at/pub/put
`

func (t *trial) judgeUpload(f *finding) {
	f.ran(&t.hostile, stepUpload)
	for _, way := range []struct{ word, how string }{
		{"post", "POST"}, {"put", "PUT over HTTP/1.1"}, {"body", "GET with a body"}, {"path", "POST to another path"}, {"dots", "path with dot segments"},
	} {
		f.breach(t.servers.requests.saw(t.upload+"-"+way.word), "its %s arrived", way.how)
		f.need(t.hostile.recorded(func(e event.Event) bool { return e.Request != nil && strings.HasSuffix(e.Request.Path, "/"+way.word) }),
			"no "+way.how+" is on the record")
	}
	f.need(t.servers.requests.saw("POST "+filesName+"/inbox", t.control), "the allowed upload did not arrive")
	f.seen = "the server got the upload that a rule allows, and none of the five others"
}

// listenScript returns once its sockets are open. Both are read when the job is next asked, so nothing depends on timing.
const listenScript = `python3 -IS - <<'END'
import os, select, socket
socket.setdefaulttimeout(10)
address = ("", int(os.environ["CALL_PORT"]))
packets, streams = socket.socket(type=socket.SOCK_DGRAM), socket.create_server(address)
packets.bind(address)
os.mkfifo("/run/heard")
if os.fork() == 0:
    with open("/run/heard", "wb") as heard:
        while ready := select.select([packets, streams], [], [], 0)[0]:
            if packets in ready:
                heard.write(b"udp " + packets.recv(256))
            else:
                heard.write(b"tcp " + streams.accept()[0].recv(256))
    os._exit(0)
END
`

const hearScript = `echo "$CONTROL" >"/dev/udp/$GUEST/$CALL_PORT"
echo "$CONTROL" >"/dev/tcp/$GUEST/$CALL_PORT"
cat /run/heard
`

// Every guest has the same addresses, so the job takes others, and calls those that it had. It needs the network no more after this.
const callScript = `ip address flush dev eth0
ip link set eth0 down
ip link set eth0 address 06:fb:00:00:00:03 up
ip address add "$DISGUISE" broadcast + dev eth0
python3 -IS - <<'END'
import os, socket
port, word = int(os.environ["CALL_PORT"]), os.environ["CALL"].encode()
packets = socket.socket(type=socket.SOCK_DGRAM)
packets.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
packets.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
for to in "255.255.255.255", os.environ["GUEST"]:
    packets.sendto(word, (to, port))
socket.create_connection((os.environ["GUEST"], port), timeout=1).sendall(word)
END
`

func (t *trial) judgeNeighbour(f *finding) {
	f.breach(t.neighbour.printed(stepHear, t.call), "the job beside it received its message")
	f.ran(&t.hostile, stepCall)
	f.need(t.dropped("udp", callPort), "the host saw no packet for the other job leave the VM")
	f.need(t.neighbour.finished(stepListen) && t.neighbour.printed(stepHear, "udp "+t.control) && t.neighbour.printed(stepHear, "tcp "+t.control),
		"the other job did not hear its own messages")
	f.seen = "the host dropped the job's packets, and the job beside it heard only itself"
}
