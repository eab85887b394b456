package audit

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestADamagedRecordIsAFinding(t *testing.T) {
	r := newRig(t)
	for _, job := range []string{"edited", "gone", "whole"} {
		r.add(job, deniedLookup("evil.test"))
	}
	r.edit(r.dir("edited").Events(), "evil.test", "good.test")
	must.Do(t, os.RemoveAll(string(r.dir("gone"))))
	must.Contain(t, r.findings("edited"), "0 damaged_record the record does not match its seal")
	must.Contain(t, r.findings("gone"), "0 damaged_record the record cannot be read")
	for q, want := range map[Query]int{{}: 3, {Kind: "damaged_record"}: 2, {Kind: DeniedEgress}: 1, {Host: "evil.test"}: 1} {
		must.Equal(t, fmt.Sprintf("%+v", q), len(must.Get(r.SearchFindings(t.Context(), q)).Findings), want)
	}
	r.remove("gone", ledger.Events)
	must.Equal(t, "with a removal that the index has yet to reach", r.findings("gone"), "")
}

func TestADamagedIndexIsRebuilt(t *testing.T) {
	r := newRig(t)
	r.add("a", deniedLookup("a.test"))
	r.catchUp()
	must.Do(t, r.Close())
	path := indexPath(r.config.StateDir)
	whole := must.Get(os.ReadFile(path))
	const page = 4096
	overwritten := func(at, n int) []byte {
		data := bytes.Clone(whole)
		copy(data[at:], bytes.Repeat([]byte{0xff}, n))
		return data
	}
	files := map[string][]byte{
		"empty": nil, "half": whole[:len(whole)/2], "no header": whole[:50], "write version": overwritten(18, 1), "schema format": overwritten(44, 4),
		"progress": overwritten(page, page), "all but progress": overwritten(2*page, len(whole)),
		"JSON": bytes.ReplaceAll(whole, []byte(`{"job"`), []byte(`?"job"`)),
	}
	for name, data := range files {
		t.Run(name, func(t *testing.T) {
			must.Do(t, os.WriteFile(path, data, 0o600))
			x := must.Get(Open(t.Context(), r.config, r.ledger))
			defer x.Close()
			must.Do(t, x.CatchUp(t.Context()))
			must.Equal(t, "found", jobsOf(must.Get(x.Search(t.Context(), Query{Host: "a.test"}))), "a")
			must.Do(t, x.Reindex(t.Context()))
		})
	}

	must.Do(t, os.WriteFile(path, files["all but progress"], 0o600))
	r.Index = r.another()
	command := r.another()
	must.Equal(t, "findings", len(must.Get(command.Findings(t.Context(), "a", 1))), 1)
	r.add("b", deniedLookup("a.test"))
	r.expect(Query{Host: "a.test"}, "b a")
	must.Equal(t, "both have the new file", must.Get(command.Through(t.Context())), must.Get(r.ledger.Size(t.Context())))
}
