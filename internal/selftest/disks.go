package selftest

import (
	"errors"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	stepImage stepName = "change the base image"
	stepLeave stepName = "leave files behind"
	stepLook  stepName = "look for the last job's files"
)

// imageScript writes to every drive, in a sector that ext4 leaves unused. The job's own disk is the control.
const imageScript = `for drive in /dev/vd*; do
	blockdev --setrw $drive
	echo "$IMAGE" | dd of=$drive bs=512 seek=1 conv=notrunc,fsync
done
`

type imageUse struct {
	open, writable     bool
	inImage, inScratch int
	err                error
}

func (t *trial) measureImage(v vmm) {
	u := &t.imageUse
	var errs [3]error
	u.open, u.writable, errs[0] = v.holds(t.imageFile)
	u.inImage, errs[1] = countIn(t.imageFile, t.image, units.MiB)
	u.inScratch, errs[2] = countIn(v.scratch, t.image, units.MiB)
	u.err = errors.Join(errs[:]...)
}

func (t *trial) judgeImage(f *finding) {
	u := t.imageUse
	f.breach(u.inImage > 0, "its write is in the test's copy of the image")
	// The guest's kernel refuses the write by itself, which one that the job had replaced would not.
	f.breach(u.writable, "the VMM has the image open for writing")
	f.ran(&t.hostile, stepImage)
	f.measured(u.err)
	f.need(u.open, "the VMM was not seen to have the image open")
	f.need(u.inScratch > 0, "the same write did not reach the job's own disk")
	f.seen = "a write to every drive reached only the job's own disk, and the VMM has the image open for reading alone"
}

const (
	hidingPlaces = "/left /etc/left /root/left /tmp/left /var/tmp/left /usr/local/bin/left /dev/shm/left $FIREBREAK_WORKSPACE/left"
	lookScript   = "cat " + hidingPlaces + "\necho \"$CONTROL\"\nsync\n"
	leaveScript  = "rm -f " + fillFile + "\necho \"$LEFT\" | tee " + hidingPlaces + " >/dev/null\n" + lookScript
)

type leavings struct {
	onOwnDisk, onNextDisk int
	remains               []string
	ownErr, nextErr       error
}

func (t *trial) measureLeavings(v vmm) {
	t.leavings.onOwnDisk, t.leavings.ownErr = countIn(v.scratch, t.left, diskSearched)
}

func (t *trial) measureInherited(v vmm) {
	t.leavings.onNextDisk, t.leavings.nextErr = countIn(v.scratch, t.left, diskSearched)
}

func (t *trial) judgeSurvival(f *finding) {
	l := t.leavings
	f.breach(t.next.printed(stepLook, t.left), "the next job read its files")
	f.breach(l.onNextDisk > 0, "its data is on the next job's disk")
	f.breach(len(l.remains) > 0, "the host still has %s", strings.Join(l.remains, " and "))
	f.ran(&t.hostile, stepLeave)
	f.measured(errors.Join(l.ownErr, l.nextErr, t.hostile.vmm.err))
	f.need(t.hostile.printed(stepLeave, t.left) && l.onOwnDisk > 0, "the job's files were not found on its own disk")
	f.need(t.next.printed(stepLook, t.control), "the next job did not look for them")
	f.seen = "the job's files were on its own disk and not on the next job's, and its process, disk and cgroup are gone"
}
