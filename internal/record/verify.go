package record

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
)

const (
	// The manifest and the seal are held in memory. The first has room for a thousand keys.
	maxManifest, maxDocument = 4 << 20, 16 << 20
	// maxUnvouched bounds what is read before a trusted key has vouched for the files' sizes.
	maxUnvouched = 2 << 30
	// slack is how much larger than sealed the events may be, and still be read to find the one that is wrong.
	slack = 4 * MaxLine
)

// ErrNewer is for a file of a later format, on which this program can give no verdict.
var ErrNewer = errors.New("verify it with a newer Firebreak")

// Trust is what a verifier knows from elsewhere than the file.
type Trust struct {
	// Keys has the newest first.
	Keys []PublicKey
	// Seal, if set, is the digest that the seal must have.
	Seal Digest
}

// Verify checks an export in one pass and bounded memory. A file that is wrong in any way is a verdict:
// the error is for a failure of r, and ErrNewer.
func Verify(r io.Reader, trust Trust) (Verdict, error) {
	source := &watchedReader{r: r}
	v := newVerifier(trust)
	verdict, err := v.conclude(readArchive(source, v.take))
	if source.err != nil {
		return Verdict{}, source.err
	}
	return verdict, err
}

// VerifyMembers is Verify for files that have not been packed.
func VerifyMembers(members []Member, trust Trust) (Verdict, error) {
	v := newVerifier(trust)
	for _, m := range members {
		source := &watchedReader{r: m.Reader}
		if err := v.take(Member{m.Name, m.Size, source}); source.err != nil {
			return Verdict{}, source.err
		} else if err != nil {
			return v.conclude(err)
		}
	}
	return v.conclude(nil)
}

// watchedReader tells a failure to read a file from a fault in it.
type watchedReader struct {
	r   io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	if !errors.Is(err, io.EOF) {
		w.err = cmp.Or(w.err, err)
	}
	return n, err
}

// verifier takes the files in any order, since an export may have been unpacked and packed again.
type verifier struct {
	trust    Trust
	verdict  Verdict
	manifest *Manifest
	seal     []byte
	// sealed is set once a trusted key has vouched for it, and for removals.
	sealed   *Statement
	removals []Entry
	// laterRemovals are those that only the newest key vouches for.
	laterRemovals []Entry
	unvouched     int64
	events        *Summary
	files         map[Name]File
}

func newVerifier(trust Trust) *verifier { return &verifier{trust: trust, files: map[Name]File{}} }

func (v *verifier) take(m Member) (err error) {
	if m.Name == ManifestFile || m.Name == SealFile {
		return v.takeDocument(m)
	}
	if err := v.admit(m); err != nil {
		return err
	}
	if m.Name != EventsFile {
		v.files[m.Name], err = Measure(m.Name, m)
	} else if v.events, err = scan(m, true); err == nil {
		v.files[m.Name] = v.events.File
	}
	if err != nil {
		return damaged(err)
	}
	return nil
}

// admit refuses a file by its size, so that a small archive cannot keep the verifier busy.
func (v *verifier) admit(m Member) error {
	if v.sealed == nil {
		if m.Size > maxUnvouched-v.unvouched {
			return fmt.Errorf("%s is too large for a file that no seal has vouched for", m.Name)
		}
		v.unvouched += m.Size
		return nil
	}
	want, covered := v.sealed.File(m.Name)
	if !covered || m.Size-slack > want.Size {
		return notSealed(File{Name: m.Name, Size: m.Size}, want)
	}
	return nil
}

func notSealed(got, want File) error {
	switch {
	case want.Name == "":
		return fmt.Errorf("%s is not covered by the seal", got.Name)
	case got.Size != want.Size:
		return fmt.Errorf("%s is not the one that was sealed: it has %d bytes, and that had %d", got.Name, got.Size, want.Size)
	default:
		return fmt.Errorf("%s is not the one that was sealed: its digest is %s, and that had %s", got.Name, got.Digest, want.Digest)
	}
}

func (v *verifier) takeDocument(m Member) error {
	if m.Size > maxDocument || m.Name == ManifestFile && m.Size > maxManifest {
		return fmt.Errorf("%s is too large", m.Name)
	}
	data, err := io.ReadAll(m)
	if err != nil {
		return damaged(err)
	}
	if m.Name == SealFile {
		v.seal = data
	} else if v.manifest, err = parseManifest(data); err != nil {
		return err
	}
	if v.manifest != nil && v.seal != nil {
		return v.authenticate()
	}
	return nil
}

func parseManifest(data []byte) (*Manifest, error) {
	var m Manifest
	err := json.Unmarshal(data, &m)
	switch {
	case m.Format > Format:
		return nil, newer(m.Format)
	case err != nil || m.Format != Format:
		return nil, fmt.Errorf("%s is not well-formed", ManifestFile)
	}
	return &m, nil
}

// authenticate checks the seal and every proof, and that one of them is by a trusted key.
func (v *verifier) authenticate() error {
	proofs, digest := v.manifest.Proofs, DigestOf(v.seal)
	if len(proofs) == 0 {
		return errors.New("nothing proves that the seal is in the ledger")
	}
	envelope, err := readEnvelope(v.seal)
	if err != nil {
		return err
	}
	if !envelope.signedBy(proofs[0].Key) {
		return errors.New("the seal's signature is wrong")
	}
	statement, err := envelope.statement()
	if err != nil {
		return err
	}
	if job := statement.Predicate.Job; job.ID != v.manifest.Job || job.Attempt != v.manifest.Attempt {
		return fmt.Errorf("the seal is not that of the job that %s names", ManifestFile)
	}
	var vouching *Proof
	var ledger Tree
	for i, proof := range proofs {
		tree, removals, err := proof.open(digest, statement.Predicate)
		if err != nil {
			return err
		}
		if v.laterRemovals = removals; slices.Contains(v.trust.Keys, proof.Key) {
			vouching, ledger, v.removals = &proofs[i], tree, removals
		}
	}
	newest := proofs[len(proofs)-1].Key
	if vouching == nil {
		v.verdict.NeedsKey = newest.ID()
		return otherKey(newest)
	}
	if v.trust.Seal != "" && v.trust.Seal != digest {
		return fmt.Errorf("its seal is %s, and not the one expected, %s", digest, v.trust.Seal)
	}
	v.sealed = &statement
	v.verdict = Verdict{Seal: digest, Key: vouching.Key.ID(), Ledger: &ledger, Predicate: &statement.Predicate}
	if v.trust.Seal == "" || len(v.removals) > 0 { // or else the digest has vouched for it all
		v.verdict.Warnings = v.trust.doubts(vouching.Key, newest)
	}
	return nil
}

const getKey = "get the present key from the host's operator (`firebreak audit key`), never from the file"

func otherKey(signer PublicKey) error {
	return fmt.Errorf("it is not signed by the key given, but by %s; if the key has been rotated, %s, and a new export if this one is older than that key", signer.ID(), getKey)
}

// doubts says so if the key that vouches has been replaced, since that may have been because it was stolen.
func (t Trust) doubts(vouching, newest PublicKey) []string {
	switch {
	case vouching != newest:
		return []string{fmt.Sprintf("the file says that the key given has been replaced by %s; a thief of the old key could have made this file, so %s", newest.ID(), getKey)}
	case vouching != t.Keys[0]:
		return []string{"only an older one of the keys given vouches for this file, and a thief of that key could have made it; ask for a new export"}
	}
	return nil
}

func (v *verifier) conclude(err error) (Verdict, error) {
	var lack string
	if err == nil {
		lack, err = v.compare()
	}
	p := v.verdict.Predicate
	v.verdict.TeardownConfirmed = err == nil && p != nil && p.Teardown != nil && p.Teardown.Confirmed
	switch {
	case errors.Is(err, ErrNewer):
		return Verdict{}, err
	case err != nil:
		v.verdict.Status, v.verdict.Problem, v.verdict.Files = Invalid, err.Error(), nil
	case lack != "":
		v.verdict.Status, v.verdict.Problem = Incomplete, lack
	default:
		v.verdict.Status = Valid
	}
	return v.verdict, nil
}

// compare holds the files against the seal, and returns what the record lacks.
func (v *verifier) compare() (lack string, err error) {
	switch {
	case v.manifest == nil:
		return "", fmt.Errorf("%s is missing", ManifestFile)
	case v.sealed == nil && (len(v.manifest.Proofs) > 0 || v.trust.Seal != ""):
		return "", errors.New("the seal is missing")
	case v.events == nil:
		return "", fmt.Errorf("%s is missing", EventsFile)
	case v.sealed == nil:
		lack = "it has no seal, so nothing in it is signed"
		if more := v.events.lacks(v.manifest.Job, v.manifest.Attempt); more != "" {
			lack += "; " + more
		}
		return lack, nil
	}
	for _, name := range Covered {
		if err := v.compareFile(name); err != nil {
			return "", err
		}
	}
	if lack := v.events.fetched.Lack(); lack != "" {
		v.verdict.Warnings = append(v.verdict.Warnings, lack)
	}
	p := v.sealed.Predicate
	if p.Incomplete != "" {
		return p.Incomplete, nil
	}
	// A seal is not taken at its word for what the events can show.
	shown := v.events.Statement(p.Job, slices.DeleteFunc(slices.Clone(v.sealed.Files), func(f File) bool { return f.Name == EventsFile }), "").Predicate
	if shown.Incomplete != "" {
		return "", errors.New("the seal calls the record whole, but " + shown.Incomplete)
	}
	if shown.Events != p.Events || shown.Head != p.Head || !reflect.DeepEqual(shown.Job, p.Job) ||
		!reflect.DeepEqual(shown.Machine, p.Machine) || !reflect.DeepEqual(shown.Outcome, p.Outcome) || !reflect.DeepEqual(shown.Teardown, p.Teardown) {
		return "", errors.New("the seal does not say what the events say")
	}
	return "", nil
}

func (v *verifier) compareFile(name Name) error {
	want, covered := v.sealed.File(name)
	got, there := v.files[name]
	file := FileVerdict{File: want, State: Verified}
	switch removal := RemovalOf(name, v.removals); {
	case name == EventsFile && got != want:
		first, last, problem := v.events.blame(v.sealed.Predicate)
		if v.verdict.Event = first; last > first {
			v.verdict.Through = last
		}
		return errors.New(problem)
	case there && got != want:
		return notSealed(got, want)
	case !covered:
		return nil
	case there:
	case removal != nil:
		file.State, file.Removal = Removed, removal
	case name.Part() == Artifacts:
		file.State = LeftOut
	case RemovalOf(name, v.laterRemovals) != nil:
		v.verdict.NeedsKey = v.manifest.Proofs[len(v.manifest.Proofs)-1].Key.ID()
		return fmt.Errorf("%s is missing, and only a later key, %s, vouches for its removal; %s", name, v.verdict.NeedsKey, getKey)
	default:
		return fmt.Errorf("%s is missing, and the ledger shows no removal of it", name)
	}
	v.verdict.Files = append(v.verdict.Files, file)
	return nil
}
