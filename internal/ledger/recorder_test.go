package ledger

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// scene is a store and a stream of events, which recorders visit one step at a time.
type scene struct {
	t     *testing.T
	files *memory.Store
	sink  *sink.Site
	// calls are those of recorders to the store.
	calls    []sinktest.Call
	recorder *Recorder

	created time.Time
	last    uint64
	held    []events.Stored
	made    int
}

func newScene(t *testing.T) *scene {
	s := &scene{t: t, files: memory.NewStore(time.Now), created: epoch}
	s.sink = sink.NewSite(s.files, sink.Options{Volume: memory.NewVolume()})
	s.recorder = s.newRecorder()
	return s
}

func (s *scene) newRecorder() *Recorder {
	turn := make(chan struct{}, 1)
	counted := sinktest.Intercept(s.files, func(call sinktest.Call) error {
		turn <- struct{}{}
		s.calls = append(s.calls, call)
		<-turn
		return call.Do()
	})
	return NewRecorder(sink.NewSite(counted, sink.Options{}), s, sched.System{}, time.Hour, slog.New(slog.DiscardHandler))
}

func (s *scene) EventStream(context.Context) (events.Stream, error) {
	stream := events.Stream{Created: s.created, First: s.last + 1, Last: s.last}
	if len(s.held) > 0 {
		stream.First, stream.LastStored = s.held[0].Sequence, s.held[len(s.held)-1].Time
	}
	return stream, nil
}

func (s *scene) AllEvents(_ context.Context, first, last uint64) iter.Seq2[events.Stored, error] {
	return func(yield func(events.Stored, error) bool) {
		for _, stored := range s.held {
			if first <= stored.Sequence && stored.Sequence <= last && !yield(stored, nil) {
				return
			}
		}
	}
}

// finalize stores n partitions and publishes their events, after edit has changed them.
func (s *scene) finalize(n int, edit ...func(*events.Finalized)) {
	for range n {
		s.made++
		w, _, err := s.sink.WritePartition(s.t.Context(), example(0, s.made).ID)
		rig.Check(s.t, err)
		reader, err := w.Finalize(s.t.Context(), sinktest.Metadata(0), nil)
		rig.Check(s.t, err)
		data, err := reader.Describe(s.t.Context())
		rig.Check(s.t, err)
		for _, change := range edit {
			change(&data)
		}
		event := events.NewFinalized(data, epoch)
		body, err := event.Encode(1 << 20)
		rig.Check(s.t, err)
		s.last++
		s.held = append(s.held, events.Stored{Sequence: s.last, Time: epoch.Add(time.Duration(s.made)), Subject: event.Subject(), Body: body})
	}
}

func (s *scene) settle() {
	rig.Check(s.t, s.recorder.CopyEvents(s.t.Context()))
	rig.Check(s.t, s.recorder.scanIfDue(s.t.Context()))
}

func (s *scene) wantAllRecorded() {
	s.t.Helper()
	entries := chained(s.t, s.files)
	v, err := Open(s.t.Context(), s.files)
	rig.Check(s.t, err)
	if len(entries) != s.made || !v.Complete() {
		s.t.Fatalf("the ledger has %d of %d partitions, and is complete: %t", len(entries), s.made, v.Complete())
	}
	for _, e := range entries {
		if want, err := Describe(s.t.Context(), s.sink, e.ID, e.Time); err != nil || e != want {
			s.t.Fatalf("the ledger has %+v, and the files say %+v (%v)", e, want, err)
		}
	}
}

func TestEveryPartitionIsRecordedOnceWhateverBefallsTheEvents(t *testing.T) {
	for name, mishap := range map[string]func(s *scene){
		"nothing":             func(*scene) {},
		"a purge":             func(s *scene) { s.held = nil },
		"a purge of one":      func(s *scene) { s.held = slices.Delete(s.held, 4, 5) },
		"a purge of the last": func(s *scene) { s.held = s.held[:5] },
		"repeats": func(s *scene) {
			for _, again := range slices.Clone(s.held) {
				s.last++
				again.Sequence = s.last
				s.held = append(s.held, again)
			}
		},
		"a new stream":                  func(s *scene) { s.created, s.last, s.held = time.Now(), 0, nil },
		"a new stream that is as long":  func(s *scene) { s.created, s.last, s.held = time.Now(), 0, nil; s.finalize(3) },
		"a restore":                     func(s *scene) { s.last, s.held = 1, s.held[:1] },
		"a restore that is as long":     func(s *scene) { s.last, s.held = 1, s.held[:1]; s.finalize(2) },
		"a restore that has grown past": func(s *scene) { s.last, s.held = 1, s.held[:1]; s.finalize(5) },
		"an earlier release's event":    func(s *scene) { s.finalize(1, func(f *events.Finalized) { f.MetadataSHA256 = "" }) },
		"an event that names another store": func(s *scene) {
			s.finalize(1, func(f *events.Finalized) { f.MetadataURI, f.RecordCount = "file:///elsewhere", 7 })
		},
	} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", restart ", restart), func(t *testing.T) {
				s := newScene(t)
				s.finalize(3)
				s.settle()
				s.wantAllRecorded()
				s.finalize(3)
				mishap(s)
				if restart {
					s.recorder = s.newRecorder()
				}
				s.settle()
				s.wantAllRecorded()
			})
		}
	}
}

func TestRecordingCostsAPartitionNoRequestAndAQuietStreamNone(t *testing.T) {
	s := newScene(t)
	s.settle()
	s.calls = nil
	s.finalize(200)
	s.settle()
	s.wantAllRecorded()
	if len(s.calls) > 12 {
		t.Errorf("200 partitions took %d requests", len(s.calls))
	}
	s.calls = nil
	s.settle()
	if len(s.calls) > 0 {
		t.Errorf("nothing to record took %v", s.calls)
	}
}

// run runs the scene's recorder until the ledger has everything.
func (s *scene) run() {
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.recorder.Run(ctx) })
	defer running.Wait()
	defer stop()
	rig.Eventually(s.t, func() error {
		if v, err := Open(ctx, s.files); err != nil || !v.Complete() {
			return fmt.Errorf("the ledger is not complete: %w", err)
		}
		return nil
	})
}

func TestTheNextOwnerFinishesAScanAndADamagedPartitionStopsNoOther(t *testing.T) {
	s, ctx := newScene(t), t.Context()
	s.finalize(3)
	s.held = nil
	rig.Check(t, s.files.Create(ctx, example(1, 1).Path()+"/"+partition.MetadataFile, store.Bytes([]byte("{"))))
	rig.Check(t, s.recorder.CopyEvents(ctx))
	killed := sinktest.Intercept(s.files, func(call sinktest.Call) error {
		if call.Method == "Create" {
			return context.Canceled
		}
		return call.Do()
	})
	s.recorder.writer = NewWriter(killed, sched.System{})
	if s.recorder.scanIfDue(ctx) == nil {
		t.Fatal("the scan was not cut short")
	}
	s.recorder = s.newRecorder()
	s.run()
	s.wantAllRecorded()
}

func TestAScanThatAWorkerOfAnEarlierReleaseHadClaimedIsDoneAtOnce(t *testing.T) {
	s := newScene(t)
	s.finalize(3)
	first := fmt.Sprintf(`{"version":1,"number":1,"previous_sha256":"","written_at":%[1]q,"entries_sha256":%[2]q,`+
		`"events":{"stream_created_at":%[3]q,"sequence":3},"scan":{"since":1,"claimed_at":%[1]q}}`+"\n",
		time.Now().UTC().Format(time.RFC3339), digest(nil), s.created.Format(time.RFC3339))
	rig.Check(t, s.files.Create(t.Context(), fileName(1), store.Bytes([]byte(first))))
	s.run()
	s.wantAllRecorded()
}

func TestAnOwnerThatWakesAfterItsScanDoesNotCallOffALaterOne(t *testing.T) {
	s, ctx := newScene(t), t.Context()
	s.finalize(3)
	s.held = nil
	frozen := s.recorder
	rig.Check(t, frozen.CopyEvents(ctx))
	// It freezes when it has walked the store. Its successor scans too, and then finds more events lost.
	var freeze sync.Once
	frozen.writer = NewWriter(sinktest.Intercept(s.files, func(call sinktest.Call) error {
		if call.Method == "Create" {
			freeze.Do(func() {
				s.recorder = s.newRecorder()
				s.settle()
				s.finalize(2)
				s.held = nil
				rig.Check(t, s.recorder.CopyEvents(ctx))
			})
		}
		return call.Do()
	}), sched.System{})
	rig.Check(t, frozen.scanIfDue(ctx))
	s.run()
	s.wantAllRecorded()
}
