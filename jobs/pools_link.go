package jobs

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/poollink"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// redialTime is about how long a worker waits before it offers its host to a control node again.
const redialTime = time.Second

// servePools gives the pools the hosts of the server's workers. Their streams end with the server.
func (s *Service) servePools(server *link.Server) {
	server.OnStream(poollink.Stream, func(who store.Worker, conn net.Conn) {
		go s.attend(conn, func() store.Worker {
			now := who
			now.Labels = server.Labels(who.Name)
			return now
		})
	})
}

func (s *Service) attend(conn net.Conn, worker func() store.Worker) {
	who := worker()
	options := poollink.Options{Arch: who.Arch, GitHub: s.github, Limits: s.config.Limits.Record()}
	err := poollink.Attend(context.Background(), conn, options, func(host *poollink.Remote) func() { return s.hosts.Add(worker, host) })
	if len(s.config.Actions.Pools) > 0 {
		s.log.WithFields(logrus.Fields{"worker": who.Name, "reason": err}).Info("a worker has left the pools")
	}
}

// workWithPools runs native jobs, and offers the same host to the pools. It returns once their runners have left it too.
func (r *remote) workWithPools(ctx, admitting context.Context, vms runnerMachines, programs *poollink.Programs, log *logrus.Entry) {
	w := r.newWorker(log)
	host := newPoolHost(admitting, sharedRoom{w}, vms)
	defer offerToPools(ctx, r.client, host, programs, log)()
	w.workUntil(ctx, admitting)
	host.awaitEmpty()
}

// offerToPools keeps a stream to each control node, since any of them may come to run the pools. stop destroys the runners that are left.
func offerToPools(ctx context.Context, client *link.Client, host *poolHost, programs *poollink.Programs, log *logrus.Entry) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var streams sync.WaitGroup
	for _, url := range client.URLs() {
		streams.Go(func() {
			log := log.WithField("control", url)
			for ok := true; ok; ok = sleep(ctx, redialTime/2+rand.N(redialTime)) {
				// The client says why a node cannot be reached.
				if conn, err := client.Dial(ctx, url, poollink.Stream); err == nil {
					log.WithField("reason", poollink.Serve(ctx, conn, host, programs, log)).Debug("the pools' link has ended")
				}
			}
		})
	}
	return func() {
		cancel()
		streams.Wait()
	}
}
