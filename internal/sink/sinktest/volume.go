package sinktest

import (
	"errors"
	"io"
	"testing"

	"github.com/sinkworker/sinkworker/internal/sink/spool"
)

// RunVolume tests an empty scratch volume, and closes it.
func RunVolume(t *testing.T, v spool.Volume) {
	r := &rig{T: t}
	create := func() string {
		name, err := v.Create(1)
		r.must(err)
		r.must(errors.Join(v.Append(name, 0, []byte("ab"), nil, []byte("c")), v.Append(name, 3, []byte("d"))))
		return name
	}
	wantLost := func(name string, size int64) {
		t.Helper()
		_, err := v.Open(name, size)
		r.wantError(err, spool.ErrLost)
		r.wantError(v.Append(name, size, []byte("e")), spool.ErrLost)
	}
	r.must(v.Prepare())
	removed, kept := create(), create()
	wantLost(removed, 3)
	wantLost(removed, 5)

	f, err := v.Open(removed, 4)
	r.must(err)
	v.Remove(removed)
	if content, err := io.ReadAll(io.NewSectionReader(f, 0, 9)); err != nil || string(content) != "abcd" {
		t.Errorf("a file that was removed while open reads as %q, %v", content, err)
	}
	r.must(f.Close())
	wantLost(removed, 4)

	r.must(errors.Join(v.Tidy(0), v.Append(kept, 4, []byte("e")), v.Close()))
	wantLost(kept, 5)
	create() // As after a wipe.
	r.must(v.Close())
}
