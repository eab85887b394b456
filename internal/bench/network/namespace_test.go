package network

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
	"github.com/firebreak-ci/firebreak/netns"
)

// settle lets the kernel finish with the last namespace, which it does in the background for both sides.
const settle = 100 * time.Millisecond

func BenchmarkRatioNamespace(b *testing.B) {
	c := ratio.Comparison{
		ID: "namespace", Measure: "Namespace, tap and rules made and removed", Unit: ratio.Seconds, Target: ratio.AtMost(0.5),
		Ours: &ratio.Side{Name: "Firebreak"}, Rival: &ratio.Side{Name: "the same with `ip` and `nft`"},
		Note: "the programs run in batches and load the rules that `nft` lists in Firebreak's namespace; only Firebreak also turns forwarding off and opens its listeners",
	}
	if !ready(b, []string{"ip", "nft"}, c) {
		return
	}
	c.Ours.Run = func() ratio.Sample {
		time.Sleep(settle)
		began := time.Now()
		n := must.Get(netns.New(tapOwner))
		made := time.Now()
		must.Do(b, n.Close())
		return ratio.Between(began, ratio.Mark{Phase: "made", At: made}, ratio.Mark{Phase: "removed", At: time.Now()})
	}
	rules := listRules(b)
	c.Rival.Run = func() (s ratio.Sample) {
		time.Sleep(settle)
		// ip names a namespace with a mount, which is kept off the host.
		must.Do(b, osthread.InNew(osthread.Mount, func() (err error) {
			if err = errors.Join(unix.Mount("", "/run", "tmpfs", 0, ""), os.Mkdir("/run/netns", 0o700), unix.Mount("", "/run/netns", "tmpfs", 0, "")); err == nil {
				s, err = withPrograms(b, rules)
			}
			return err
		}))
		return s
	}
	ratio.Run(b, rounds, c)
}

func listRules(b *testing.B) (rules string) {
	n := must.Get(netns.New(tapOwner))
	defer n.Close()
	must.Do(b, inside(n.Path(), func() (err error) {
		rules, err = run(b, "", "nft", "list", "ruleset")
		return err
	}))
	must.Contain(b, rules, "hook ingress", "redirect", "drop")
	return rules
}

func withPrograms(b *testing.B, rules string) (ratio.Sample, error) {
	guest, router := netns.Addresses()
	links := fmt.Sprintf(`tuntap add tap0 mode tap user %d group %[1]d vnet_hdr
		address add %s/%d dev tap0
		link set tap0 address 06:fb:00:00:00:01 up
		link set lo up
`, tapOwner, router, guest.Bits())
	began := time.Now()
	_, addErr := run(b, "", "ip", "netns", "add", "job")
	_, linkErr := run(b, links, "ip", "-netns", "job", "-batch", "-")
	_, rulesErr := run(b, rules, "ip", "netns", "exec", "job", program("nft"), "-f", "-")
	made := time.Now()
	_, deleteErr := run(b, "", "ip", "netns", "delete", "job")
	return ratio.Between(began, ratio.Mark{Phase: "made", At: made}, ratio.Mark{Phase: "removed", At: time.Now()}), errors.Join(addErr, linkErr, rulesErr, deleteErr)
}
