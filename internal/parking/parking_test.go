package parking

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func message(sequence uint64, kind events.Kind, attempt int) events.Message {
	m := events.Message{
		Sequence: sequence, Time: time.Date(2024, 6, 2, 4, 5, 7, int(sequence), time.UTC), Subject: events.Subject(sinktest.ID, kind),
		Header: map[string][]string{events.AttemptHeader: {fmt.Sprint(attempt)}}, Body: fmt.Appendf(nil, "{\"n\":%d}\r\n\r\n\xff", sequence),
	}
	m.Interpret()
	return m
}

// discard returns an operator's abort at sequence 6.
func discard(attempt int) events.Message {
	m := message(6, events.Abort, attempt)
	m.Header[events.DiscardHeader] = []string{"true"}
	return m
}

func rows(sequences ...uint64) (messages []events.Message) {
	for _, sequence := range sequences {
		messages = append(messages, message(sequence, events.Rows, 2))
	}
	return messages
}

func open(t *testing.T, s store.Store) *Log {
	t.Helper()
	log, err := Open(t.Context(), s, sinktest.ID)
	must(t, err)
	return log
}

// begun returns a store with a log that has messages 3 and 4.
func begun(t *testing.T) (*memory.Store, *Log) {
	s := memory.NewStore(time.Now)
	log := open(t, s)
	must(t, log.Begin(t.Context(), "access denied", 4))
	must(t, log.Append(t.Context(), rows(3, 4)))
	return s, log
}

// wantMessages reads the log as a new worker would.
func wantMessages(t *testing.T, s store.Store, want ...events.Message) {
	t.Helper()
	var got []events.Message
	for log, last := open(t, s), uint64(0); ; {
		messages, err := log.After(t.Context(), last)
		must(t, err)
		if len(messages) == 0 {
			break
		}
		for _, m := range messages {
			m.Size, last = 0, m.Sequence
			got = append(got, m)
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the log has\n%+v\nwant\n%+v", got, want)
	}
}

func TestWritersThatOverlapLeaveEachMessageOnceAndWhole(t *testing.T) {
	s, frozen := begun(t)
	must(t, open(t, s).Append(t.Context(), rows(4, 6, 9)))
	must(t, frozen.Append(t.Context(), rows(6)))
	must(t, frozen.Append(t.Context(), rows(9, 12)))
	wantMessages(t, s, rows(3, 4, 6, 9, 12)...)
	must(t, open(t, s).Delete(t.Context()))
	if !open(t, s).Empty() {
		t.Error("files are left")
	}
}

func TestWhichAbortDropsParkedMessages(t *testing.T) {
	for name, c := range map[string]struct {
		abort events.Message
		drops bool
	}{
		"an operator's":          {discard(2), true},
		"an extractor's":         {message(6, events.Abort, 2), false},
		"for an earlier attempt": {discard(1), false},
		"with a bad header":      {discard(-1), false},
	} {
		t.Run(name, func(t *testing.T) {
			s, log := begun(t)
			must(t, log.Append(t.Context(), []events.Message{c.abort}))
			if got := open(t, s).Describe().Dropped; got != c.drops {
				t.Errorf("dropped is %t", got)
			}
			want := []events.Message{c.abort}
			if !c.drops {
				want = append(rows(3, 4), c.abort)
			}
			must(t, log.Append(t.Context(), rows(7)))
			wantMessages(t, s, append(want, rows(7)...)...)
			if open(t, s).Describe().Dropped {
				t.Error("a later message counts as dropped")
			}
		})
	}
}

func TestADamagedFileIsAnErrorThatNamesItAndNeverOtherMessages(t *testing.T) {
	s, log := begun(t)
	name := log.path(log.latest(run))
	whole, _ := s.Content(name)
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{whole[:i], flipped} {
			must(t, s.Delete(t.Context(), name))
			must(t, s.Create(t.Context(), name, store.Bytes(damaged)))
			if _, err := open(t, s).After(t.Context(), 0); err == nil {
				wantMessages(t, s, rows(3, 4)...) // Some bits of a frame's header change nothing.
			} else if !strings.Contains(err.Error(), name+" is damaged") {
				t.Fatalf("byte %d: %v", i, err)
			}
		}
	}
}

func TestStrayFilesArePassedOverAndKept(t *testing.T) {
	s, log := begun(t)
	name := log.path(log.latest(run))
	strays := []string{name + ".bak", root + "/.DS_Store", strings.Replace(name, root+"/", root+"/copy-of-", 1)}
	for _, stray := range strays {
		must(t, s.Create(t.Context(), stray, store.Bytes([]byte("stray"))))
	}
	wantMessages(t, s, rows(3, 4)...)
	must(t, open(t, s).Delete(t.Context()))
	for log, err := range List(t.Context(), s) {
		t.Errorf("listed %+v, %v", log, err)
	}
	for _, stray := range strays {
		if _, kept := s.Content(stray); !kept {
			t.Errorf("%s is gone", stray)
		}
	}
}

func TestALaterFormatIsNotRead(t *testing.T) {
	s, log := begun(t)
	must(t, s.Create(t.Context(), strings.Replace(log.path(log.latest(run)), ".v1.", ".v2.", 1), store.Bytes(nil)))
	if _, err := open(t, s).After(t.Context(), 0); err == nil || !strings.Contains(err.Error(), "upgrade this program") {
		t.Errorf("got %v", err)
	}
}

// The sample is what a release stored, and never changes. Its folder is named here because a
// Go module may not have a colon in a file's name.
func TestFormat1IsRead(t *testing.T) {
	const sampleFolder = "_sinkworker/parked/56306d86.google_ads.1234567890/campaign_daily.2024-06-01.2024-06-02T04:05:06.789Z"
	s := memory.NewStore(time.Now)
	files, err := os.ReadDir("testdata/v1")
	must(t, err)
	for _, f := range files {
		content, err := os.ReadFile("testdata/v1/" + f.Name())
		must(t, err)
		must(t, s.Create(t.Context(), sampleFolder+"/"+f.Name(), store.Bytes(content)))
	}
	wantMessages(t, s, discard(2), message(7, events.Rows, 3), message(8, events.End, 3))
	log := open(t, s)
	if reason, err := log.Reason(t.Context()); reason != "access denied" || log.DroppedAt() != 6 || log.Describe().Attempt != 3 {
		t.Errorf("got %q, %v and %+v", reason, err, log.Describe())
	}
}
