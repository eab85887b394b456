package store

import (
	"context"
	"time"
)

// Peer is a worker as any node knows it.
type Peer struct {
	Worker
	// Silent is how long ago it was last heard from.
	Silent time.Duration
}

// Peers returns the workers that have ever reported, but for the one in this process, and the names of those that are revoked.
func (s *Store) Peers(ctx context.Context) (peers []Peer, revoked []string, err error) {
	all, err := s.Workers(ctx)
	for _, w := range all {
		// One inside a node is listed under that node's id, which is another after each start.
		if !w.Revoked.IsZero() {
			revoked = append(revoked, w.Name)
		} else if silent := s.now().Sub(w.Seen); !w.Seen.IsZero() && (!w.InNode() || w.Name != NodeWorker(s.node) && silent < 2*LeaseTime) {
			peers = append(peers, Peer{Worker{Name: w.Name, Labels: w.Labels, Arch: w.Status.Arch, CPUs: w.Status.CPUs, Memory: w.Status.Memory}, silent})
		}
	}
	return peers, revoked, err
}
