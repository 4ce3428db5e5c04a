//go:build device

package endtoend

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

// eachDevice runs test on an ext4 of its own, with a journal and without.
func eachDevice(t *testing.T, test func(*testing.T, *stores.Disk)) {
	t.Parallel()
	for _, journal := range []bool{true, false} {
		t.Run(fmt.Sprint("journal ", journal), func(t *testing.T) {
			t.Parallel()
			disk, err := stores.OpenDevice(t.TempDir(), journal)
			rig.Check(t, err)
			t.Cleanup(func() { disk.Close() })
			test(t, disk)
		})
	}
}

// cutPower also wants nothing among the files that the check of the disk has found without a name.
func cutPower(t *testing.T, disk *stores.Disk) {
	rig.Check(t, errors.Join(disk.Device.RefuseWrites(true), disk.Remount(rig.Context(t))))
	orphans, _ := filepath.Glob(filepath.Join(disk.Path, "..", "lost+found", "*"))
	for _, name := range orphans {
		if content, _ := os.ReadFile(name); strings.Contains(string(content), marker) {
			t.Errorf("%s has the marker", name)
		}
	}
}

func TestAPowerCutAfterAnErasureBringsNothingBack(t *testing.T) {
	eachDevice(t, func(t *testing.T, disk *stores.Disk) {
		eraseMarkedCustomer(t, disk, func() { cutPower(t, disk) })
	})
}

func TestAPowerCutAfterAPruneBringsNothingBack(t *testing.T) {
	eachDevice(t, func(t *testing.T, disk *stores.Disk) {
		r := newScene(t, disk)
		w := r.StartWorker()
		twice, _ := r.twoNights(20)
		r.must(w.Stop(r.deadline()))
		r.Sinkworker("prune", "--keep", "1", "--yes")
		cutPower(t, disk)
		for _, p := range twice {
			r.wantNoFolder(p)
		}
		r.wantInText(r.Sinkworker("verify"), "Verified 21 partitions")
	})
}

// fill takes every block that is free.
func (r *scene) fill(name string) {
	f, err := os.Create(filepath.Join(r.Root(), "..", name))
	r.must(err)
	defer f.Close()
	var size int64
	for step := int64(1 << 30); step >= 1<<10; {
		if syscall.Fallocate(int(f.Fd()), 0, size, step) == nil {
			size += step
		} else {
			step /= 2
		}
	}
	if err := os.WriteFile(f.Name()+"-more", make([]byte, 64<<10), 0o666); !errors.Is(err, syscall.ENOSPC) {
		r.Fatalf("a write to the full disk gives %v", err)
	}
}

func TestDeletePruneAndDiscardFreeAFullDisk(t *testing.T) {
	eachDevice(t, func(t *testing.T, disk *stores.Disk) {
		const staged = part("9")
		r := newScene(t, disk)
		w := r.StartWorker()
		r.send(staged.numbered(0, 2))
		twice, once := r.twoNights(10)
		r.must(w.Stop(r.deadline()))

		r.fill("1")
		r.delete(once)
		r.wantNoFolder(once)
		r.fill("2")
		r.Sinkworker("prune", "--keep", "1", "--yes")
		r.wantNoFolder(twice[0])
		r.fill("3")
		r.discard(staged.path())
		r.fill("4")
		r.StartWorker()
		r.wantNoStaging()
		r.Sinkworker("verify")
	})
}
