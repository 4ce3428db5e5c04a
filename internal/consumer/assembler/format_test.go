package assembler

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// sampleScript is the stream from which the samples were stored: the staged ones
// after its first five messages, and the finalized ones after all.
var sampleScript = []sent{
	rowsAt(3, none, "aborted"), abortAt(3),
	rowsAt(3, 0, "a", "b"), rowsAt(3, 4, "e"), rowsAt(3, 2, "c"),
	rowsAt(3, 3, "d"), endAt(3, 5), rowsAt(3, 0, "a"), rowsAt(3, 0, "x"),
}

// The samples are what a release stored. They never change; a new format adds its
// own. They are archives because a Go module may not have a colon in a file's name.
func TestWhatFormat1StoredIsResumed(t *testing.T) {
	for sample, checkpoint := range map[string]uint64{"staged": 3, "finalized": 0} {
		t.Run(sample, func(t *testing.T) {
			r := newRig(t, sampleScript)
			r.unpack("testdata/v1/" + sample + ".tar")
			r.committed = checkpoint
			r.restart()
			r.finish()
			r.want(finalizedAs("a b c d e", reasons{9: events.AlreadyFinalized}))
			if staged := r.staged(); staged != nil {
				t.Errorf("the staging holds %q", staged)
			}
		})
	}
}

// This sample has the optional fields of a seal: its time, and the size of a compressed payload.
func TestASealWithItsOptionalFieldsIsRead(t *testing.T) {
	r := newRig(t, []sent{rowsAt(2, 0, "x").Delayed(time.Hour), endAt(2, 1).WithDigest("x"), endAt(2, 1).WithDigest("a")})
	r.unpack("testdata/v1/compressed.tar")
	r.finish()
	// Only its time tells the first two from the messages that had their sequences.
	if len(r.letters) != 2 || r.letters[1].Reason != events.AlreadyFinalized || len(r.announced) != 1 {
		t.Errorf("the dead letters are %v, and the events %v", r.letters, r.announced)
	}
}

func (r *rig) unpack(archive string) {
	f, err := os.Open(archive)
	r.must(err)
	defer f.Close()
	for files := tar.NewReader(f); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		r.must(err)
		content, err := io.ReadAll(files)
		if r.must(err); header.Typeflag == tar.TypeReg {
			r.must(r.disk.Create(context.Background(), strings.TrimPrefix(header.Name, "./"), store.Bytes(content)))
		}
	}
}

func TestIDsThatDifferOnlyInCaseAreAConflictWhereASampleHasTheFirstSpelling(t *testing.T) {
	r := newRig(t, []sent{rowsAt(1, 0, "a"), endAt(1, 1)})
	r.unpack("testdata/v1/spellings.tar")
	s := r.worker.shared.config.Sink
	_, err := s.Prepare(t.Context())
	r.must(err)
	// A volume that ignores case has the store's ID under this name too.
	r.must(r.disk.Create(t.Context(), "_sinkworker/STORE.JSON", store.Bytes(nil)))
	_, err = s.Prepare(t.Context())
	r.must(err)
	r.finish()
	r.want(outcome{Rejected: reasons{1: events.Conflict, 2: events.Conflict}})
	if detail := r.rejected[2].Detail; !strings.Contains(detail, `letter case from "Campaign_Daily"`) {
		t.Errorf("the detail is %q", detail)
	}
}
