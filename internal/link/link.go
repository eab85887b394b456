// Package link is the wire between a worker and control. docs/workers.md describes it.
//
// Control's listener has one route for workers, which checks who is asking and then upgrades the connection to a
// byte stream. So no stranger's body is ever read. One such stream to each control node carries all of a worker's
// calls, as HTTP/2: a connected worker needs no new connection, and so does not compete with strangers for one.
package link

import (
	"net/http"
	"time"
)

const (
	// Root is where control's listener passes requests to a Server.
	Root = "/worker/"
	// version changes when a worker and control of different releases would misread each other.
	version = "v1"
	prefix  = Root + version + "/"
	streams = prefix + "streams/"

	upgradeTo  = "firebreak-link"
	archHeader = "Firebreak-Arch"
	// callStream is the name of the stream that carries calls.
	callStream = "calls"

	// maxCalls bounds those under way on one connection. A job has up to three.
	maxCalls = 1024
)

func onlyHTTP2() *http.Protocols {
	p := new(http.Protocols)
	p.SetUnencryptedHTTP2(true) // TLS is beneath the upgrade
	return p
}

// liveness gives up a connection whose packets vanish, well within a lease.
func liveness() *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams: maxCalls, SendPingTimeout: 3 * time.Second, PingTimeout: 5 * time.Second, WriteByteTimeout: 10 * time.Second,
	}
}
