// Package network holds the benchmarks that set a job's network beside HAProxy, nginx, ip and nft.
//
// Each proxy is a process of its own. It listens in a namespace from netns.New, logs to a file, and
// dials a server on the host's loopback. The client runs in that namespace, and the same client and server serve both sides.
package network
