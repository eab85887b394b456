package record

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// The files in testdata/format1 were written by the first release that had records. They are never made again.
func fixture(name string) []byte { return must.Get(os.ReadFile("testdata/format1/" + name)) }

var trusted = Trust{Keys: must.Get(ParseKeys(fixture("key.pem")))}

func verdictOn(export []byte) Verdict { return must.Get(Verify(bytes.NewReader(export), trusted)) }

func TestFormat1VerifiesForEver(t *testing.T) {
	for name, want := range map[string]string{
		"whole":   "valid true 22 verified verified verified verified",
		"removed": "valid true 22 verified removed removed removed",
		"torn":    "incomplete false 7 verified verified verified",
	} {
		v := verdictOn(fixture(name + ".tar.gz"))
		got := fmt.Sprintf("%s %t %d", v.Status, v.TeardownConfirmed, v.Predicate.Events)
		for _, f := range v.Files {
			got += " " + string(f.State)
		}
		must.Equal(t, name, got, want)
	}
	retired := Trust{Keys: must.Get(ParseKeys(fixture("retired.pem")))}
	must.Equal(t, "under the retired key", must.Get(Verify(bytes.NewReader(fixture("whole.tar.gz")), retired)).Status, Valid)
	anchor := must.Get(ReadAnchor("export", bytes.NewReader(fixture("whole.tar.gz"))))
	log := must.Get(VerifyLog(bytes.NewReader(fixture("ledger.jsonl")), trusted.Keys, []Anchor{anchor}))
	must.Equal(t, "log", fmt.Sprintf("%s %d", log.Status, log.Ledger.Size), "valid 6")
}

// member is one of a tar, with any header.
type member struct {
	tar.Header
	data []byte
}

func regular(name string, data []byte) member {
	return member{tar.Header{Name: name, Size: int64(len(data))}, data}
}

func membersOf(export []byte) (all []member) {
	_ = readArchive(bytes.NewReader(export), func(m Member) error {
		data, err := io.ReadAll(m)
		all = append(all, regular(string(m.Name), data))
		return err
	})
	return all
}

// tarOf ends after a member that is shorter than its header says.
func tarOf(members ...member) []byte {
	var file bytes.Buffer
	w := tar.NewWriter(&file)
	for _, m := range members {
		if err := w.WriteHeader(&m.Header); err != nil {
			break
		}
		_, _ = w.Write(m.data)
	}
	_ = w.Close()
	return file.Bytes()
}

func zip(data []byte) []byte {
	var file bytes.Buffer
	w, _ := gzip.NewWriterLevel(&file, gzip.BestSpeed)
	_, _ = w.Write(data)
	_ = w.Close()
	return file.Bytes()
}

func TestHostileArchivesAreInvalid(t *testing.T) {
	whole := fixture("whole.tar.gz")
	honest := membersOf(whole)
	with := func(more ...member) []byte { return zip(tarOf(slices.Concat(honest, more)...)) }
	huge := func(name string) member { return member{Header: tar.Header{Name: name, Size: 1 << 40}} }
	// The writer refuses to make a sparse file, so its records are put in afterwards.
	sparse := regular("junit.tar", nil)
	sparse.PAXRecords = map[string]string{"GNU.sparsX.size": "1099511627776", "GNU.sparsX.numblocks": "1", "GNU.sparsX.map": "0,0"}
	commented := regular("log", nil)
	commented.PAXRecords = map[string]string{"comment": strings.Repeat("x", 100_000)}
	header := tarOf(commented)
	header = header[:len(header)-3*512]

	for problem, export := range map[string][]byte{
		"not a gzipped tar":                 tarOf(honest...),
		`has "log" twice`:                   with(regular("log", nil)),
		`has "./seal.json" twice`:           with(regular("./seal.json", honest[1].data)),
		`"README", which is no part`:        with(regular("README", nil)),
		`"../log", which is no part`:        with(regular("../log", nil)),
		`"\x1b[2J", which is no part`:       with(regular("\x1b[2J", nil)),
		"junit.tar is not covered":          with(regular("junit.tar", []byte("added"))),
		"junit.tar is no regular file":      zip(bytes.ReplaceAll(tarOf(sparse), []byte("sparsX"), []byte("sparse"))),
		"log is no regular file":            zip(tarOf(member{Header: tar.Header{Name: "log", Typeflag: tar.TypeSymlink, Linkname: "console"}})),
		"after the end":                     append(slices.Clone(whole), 0),
		"data after the end":                slices.Concat(whole, whole),
		"is data after the end":             zip(slices.Concat(tarOf(honest...), tarOf(regular("log", nil)))),
		"there is data after the end":       zip(slices.Concat(tarOf(honest...), make([]byte, 2*maxTrailer))),
		"damaged or cut short":              whole[:len(whole)-1],
		"the archive is damaged":            zip(append(bytes.Repeat(header, 20), tarOf(regular("log", nil))...)),
		"it has 1099511627776 bytes":        zip(tarOf(honest[0], honest[1], huge("log"))),
		"log is too large":                  zip(tarOf(huge("log"))),
		"seal.json is too large":            zip(tarOf(huge("seal.json"))),
		"record.json is missing":            zip(tarOf()),
		"record.json is not well-formed":    zip(tarOf(regular("record.json", []byte(`{"format":0}`)))),
		"event 1 is too long":               zip(tarOf(honest[0], honest[1], regular("events.jsonl", make([]byte, MaxLine+1)))),
		"event 1 is not well-formed":        zip(tarOf(honest[0], honest[1], regular("events.jsonl", bytes.Repeat([]byte("\n"), 5000)))),
		"a proof lacks the seal's entry":    zip(tarOf(regular("record.json", bytes.ReplaceAll(honest[0].data, []byte(`"entries"`), []byte(`"other"`))), honest[1])),
		"entry 4611686018427387904 is not ": zip(tarOf(regular("record.json", bytes.ReplaceAll(honest[0].data, []byte(`index\":3`), []byte(`index\":4611686018427387904`))), honest[1])),
	} {
		v := verdictOn(export)
		must.Equal(t, problem, v.Status, Invalid)
		must.Contain(t, v.Problem, problem)
	}
}

func TestABombOfLinesIsNotReadToItsEnd(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under the race detector")
	}
	v := verdictOn(zip(tarOf(regular("events.jsonl", bytes.Repeat([]byte("\n"), 2*maxUnchained)))))
	must.Contain(t, v.Problem, "event 1 is not well-formed, and over 16777216 lines follow")
}

func TestAnExportThatWasPackedAgainVerifies(t *testing.T) {
	members := []member{{Header: tar.Header{Name: "./", Typeflag: tar.TypeDir}}}
	for _, m := range slices.Backward(membersOf(fixture("whole.tar.gz"))) {
		m.Name, m.ModTime, m.Format = "./"+m.Name, time.Unix(1, 5), tar.FormatPAX
		members = append(members, m)
	}
	must.Equal(t, "status", verdictOn(zip(append(tarOf(members...), make([]byte, 9216)...))).Status, Valid)
}

func TestNoVerdictOnWhatCannotBeRead(t *testing.T) {
	_, err := Verify(bytes.NewReader(zip(tarOf(regular("record.json", []byte(`{"format":2,"proofs":7}`))))), trusted)
	must.Fail(t, err, "the file has format 2, and this Firebreak knows up to 1; verify it with a newer")
	_, err = VerifyLog(strings.NewReader(`{"format":2}`), trusted.Keys, nil)
	must.Equal(t, "a newer log", errors.Is(err, ErrNewer), true)
	_, err = Verify(io.MultiReader(bytes.NewReader(fixture("whole.tar.gz")[:900]), iotest.ErrReader(errors.New("bad disk"))), trusted)
	must.Fail(t, err, "bad disk")
}

// FuzzVerify changes one file, since hardly any change to the gzipped whole would get past its checksum.
func FuzzVerify(f *testing.F) {
	honest := membersOf(fixture("whole.tar.gz"))
	want := verdictOn(fixture("whole.tar.gz"))
	for i, m := range honest {
		f.Add(uint8(i), m.data)
		f.Add(uint8(i), m.data[:len(m.data)/2])
	}
	f.Add(uint8(len(honest)), tarOf(honest...))
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		if i := int(which); i < len(honest) {
			data = tarOf(slices.Replace(slices.Clone(honest), i, i+1, regular(honest[i].Name, data))...)
		}
		export := zip(data)
		v, err := Verify(bytes.NewReader(export), trusted)
		if err != nil && !errors.Is(err, ErrNewer) {
			t.Fatal(err)
		} else if v.Status != Valid {
			return
		}
		must.Equal(t, "what a valid file says", reflect.DeepEqual(v.Predicate, want.Predicate), true)
		for _, m := range membersOf(export) {
			same := func(h member) bool { return h.Name == m.Name && bytes.Equal(h.data, m.data) }
			must.Equal(t, m.Name+" is as it was", m.Name == string(ManifestFile) || slices.ContainsFunc(honest, same), true)
		}
	})
}

func FuzzVerifyLog(f *testing.F) {
	log := fixture("ledger.jsonl")
	want := must.Get(VerifyLog(bytes.NewReader(log), trusted.Keys, nil))
	f.Add(log)
	f.Add(log[:len(log)/2])
	f.Add(fixture("torn.tar.gz"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var anchors []Anchor
		if anchor, err := ReadAnchor("itself", bytes.NewReader(data)); err == nil {
			anchors = append(anchors, anchor)
		}
		if v, _ := VerifyLog(bytes.NewReader(data), trusted.Keys, anchors); v.Status == Valid {
			must.Equal(t, "what a valid log says", reflect.DeepEqual(v, want), true)
		}
	})
}
