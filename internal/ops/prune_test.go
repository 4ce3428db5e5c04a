package ops

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/ledger/audit"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// record adds all that is finalized to the ledger.
func record(t *testing.T, s *sink.Site) error {
	walk := query.Walk(t.Context(), s, partition.Selection{})
	_, err := iterate.Collect(Recording(t.Context(), s, walk, func(_ int, err error) { rig.Check(t, err) }))
	return err
}

func night(n int) partition.RunID {
	return partition.NewRunID(time.Date(2024, 7, 1+n, 0, 0, 0, 0, time.UTC))
}

func fetch(customer string, day, n int) partition.ID {
	return partition.Parts{"ads", customer, "q", fmt.Sprintf("2024-06-%02d", 1+day), string(night(n))}.ID()
}

// on returns the system as a new process has it, on another store.
func (s System) on(files store.Store) System {
	return System{Broker: s.Broker, Sink: sink.NewSite(files, sink.Options{Volume: memory.NewVolume()})}
}

func finalize(t *testing.T, s System, id partition.ID) *sink.PartitionReader {
	t.Helper()
	w, _, err := s.Sink.WritePartition(t.Context(), id)
	rig.Check(t, err)
	rows, err := jsonl.ParseRows([]byte(`{"n":1}`))
	rig.Check(t, errors.Join(err, w.WriteRows(rows)))
	reader, err := w.Finalize(t.Context(), sinktest.Metadata(1), nil)
	rig.Check(t, err)
	return reader
}

// arrive is finalize with the event.
func arrive(t *testing.T, s System, id partition.ID) {
	t.Helper()
	data, err := finalize(t, s, id).Describe(t.Context())
	rig.Check(t, errors.Join(err, s.Broker.Publish(t.Context(), events.NewFinalized(data, time.Now()))))
}

// threeNights returns a store in which two keys of a customer have three runs each.
func threeNights(t *testing.T, s System, customer string) *memory.Store {
	disk := memory.NewStore(time.Now)
	for n := range 6 {
		finalize(t, s.on(disk), fetch(customer, n%2, n/2))
	}
	return disk
}

func keeping(n int) PruneRequest {
	return PruneRequest{DeleteRequest: DeleteRequest{By: "me", Reason: fmt.Sprint("keep ", n)}, Policy: Policy{Keep: n}, Act: true}
}

func prune(t *testing.T, s System, req PruneRequest) []Pruned {
	t.Helper()
	results, err := iterate.Collect(s.Prune(t.Context(), req))
	rig.Check(t, err)
	return results
}

func deleteAll(ctx context.Context, s System, sel partition.Selection) error {
	targets, err := s.query().Targets(ctx, sel)
	if err == nil {
		targets, err = iterate.Collect(s.Delete(ctx, DeleteRequest{Selection: sel, By: "me", Reason: "asked"}, targets))
	}
	if i := slices.IndexFunc(targets, func(t query.Target) bool { return t.Problem != "" }); i >= 0 {
		return errors.New(targets[i].Problem)
	}
	return err
}

func wantRuns(t *testing.T, s System, key partition.Key, nights ...int) {
	t.Helper()
	var want []partition.RunID
	for _, n := range nights {
		want = append(want, night(n))
	}
	if got, err := s.Sink.ListPartitions(t.Context(), key); err != nil || !slices.Equal(got, want) {
		t.Fatalf("%s has the runs %q, %v; want %q", key.Path(), got, err, want)
	}
}

func wantSound(t *testing.T, s System, head string) {
	t.Helper()
	for f, err := range audit.Verify(t.Context(), s.Sink, audit.Request{Head: head}) {
		if err != nil || f.Status != audit.Sound {
			t.Fatalf("verify finds %+v, %v", f, err)
		}
	}
	if begun, err := s.Sink.Endings().Deleting(t.Context()); err != nil || slices.ContainsFunc(begun, func(id partition.ID) bool {
		deleted, _ := s.Sink.IsDeleted(t.Context(), id)
		return deleted
	}) {
		t.Fatalf("the deletions of %v are unfinished, %v", begun, err)
	}
}

// replay goes through the ledger, and returns each partition's last entry. When a run was pruned,
// its key must have had the run that it was pruned for, as many later runs as its reason says,
// and a later one with rows if it had any itself.
func replay(t *testing.T, s System) map[partition.ID]ledger.Entry {
	t.Helper()
	last := map[partition.ID]ledger.Entry{}
	for e, err := range audit.Entries(t.Context(), s.Sink, partition.Selection{}) {
		rig.Check(t, err)
		if last[e.ID] = e; e.PrunedFor == "" {
			continue
		}
		var keep, later int
		var laterRows int64
		_, err := fmt.Sscanf(e.Reason, "keep %d", &keep)
		rig.Check(t, err)
		for id, other := range last {
			if id.Key == e.Key && id.RunID > e.RunID && other.Action == ledger.Finalized {
				later, laterRows = later+1, laterRows+other.RecordCount
			}
		}
		if last[partition.ID{Key: e.Key, RunID: e.PrunedFor}].Action != ledger.Finalized || later < keep || e.RecordCount > 0 && laterRows == 0 {
			t.Fatalf("%+v was pruned beside %d later runs with %d rows", e, later, laterRows)
		}
	}
	return last
}

// beforeCall returns a store that does something before the call with a number, and from then on
// fails with what that returned.
func beforeCall(s store.Store, number int, do func() error) (_ store.Store, reached *bool) {
	var mu sync.Mutex
	var failure error
	reached = new(bool)
	return sinktest.Intercept(s, func(call sinktest.Call) error {
		mu.Lock()
		if number--; number == -1 {
			*reached, failure = true, do()
		}
		err := failure
		mu.Unlock()
		if err != nil {
			return err
		}
		return call.Do()
	}), reached
}

func deletedEvent(t *testing.T, s System, id partition.ID) *events.Deleted {
	t.Helper()
	stored, err := s.Broker.Handle(broker.EventsStream).Last(t.Context(), events.TypeDeleted.Subject(id))
	rig.Check(t, err)
	event, err := events.ParseEvent(stored.Body)
	rig.Check(t, err)
	return event.Deleted
}

func TestAPruneThatIsKilledAtAnyCallBeforeAPowerCutIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	s := idleSystem(t)
	for calls, killed := 0, true; killed; calls++ {
		customer := fmt.Sprint(calls)
		disk := threeNights(t, s, customer)
		dying, reached := beforeCall(disk, calls, func() error { return sinktest.ErrDied })
		_, err := iterate.Collect(s.on(dying).Prune(t.Context(), keeping(1)))
		lucky := calls%2 == 0
		disk.CutPower(func() bool { lucky = !lucky; return lucky })
		after := s.on(disk)
		for folder, err := range after.Sink.Walk(t.Context(), partition.Selector{}) {
			if _, found := folder.Payload(); err != nil || folder.Finalized() && !found {
				t.Fatalf("after %d calls, %s is finalized and has no payload, %v", calls, folder.Path, err)
			}
		}
		if killed = *reached; !killed {
			rig.Check(t, err)
			wantRuns(t, after, fetch(customer, 0, 0).Key, 2)
		}
		prune(t, after, keeping(1))
		disk.CutPower(memory.Never)
		for n := range 4 {
			id := fetch(customer, n%2, n/2)
			wantRuns(t, after, id.Key, 2)
			if _, _, err := after.Sink.WritePartition(t.Context(), id); !errors.Is(err, sink.ErrDeleted) {
				t.Fatalf("after %d calls, a writer of %s gets %v", calls, id, err)
			}
			if e := deletedEvent(t, s, id); e.PrunedFor != night(2) || e.LatestRunID == nil || *e.LatestRunID != night(2) {
				t.Fatalf("after %d calls, the event is %+v", calls, e)
			}
		}
		prune(t, after, keeping(1)) // The cut may have brought back the note of a finished deletion.
		wantSound(t, after, "")
		replay(t, after)
	}
}

func TestAPruneRacesADeletionOfTheLatestRunAndAnotherPruneAtEveryCall(t *testing.T) {
	for name, race := range map[string]func(*testing.T, System){
		"delete": func(t *testing.T, s System) {
			rig.Check(t, deleteAll(t.Context(), s, partition.Selection{}.InRun(night(2))))
		},
		"prune": func(t *testing.T, s System) {
			for n := range 2 {
				finalize(t, s, fetch("1", n, 3))
			}
			prune(t, s, keeping(1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, outcomes := idleSystem(t), map[Why]bool{}
			for calls, overtaken := 0, true; overtaken; calls++ {
				disk := threeNights(t, s, "1")
				slow, reached := beforeCall(disk, calls, func() error { race(t, s.on(disk)); return nil })
				for _, p := range prune(t, s.on(slow), keeping(1)) {
					outcomes[p.Why] = true
				}
				overtaken = *reached
				replay(t, s.on(disk))
				wantSound(t, s.on(disk), "")
			}
			if name == "delete" && !outcomes[KeyChanged] {
				t.Error("no deletion came between a check and its record")
			}
		})
	}
}

func TestAPruneLeavesAKeyAloneUnlessTheRunThatStaysIsWhole(t *testing.T) {
	t.Parallel()
	s := idleSystem(t)
	latest := fetch("1", 0, 2).Path() + "/"
	for name, damage := range map[string]func(*memory.Store) error{
		"a lost payload":   func(d *memory.Store) error { return d.Delete(t.Context(), latest+partition.PayloadFile) },
		"lost metadata":    func(d *memory.Store) error { return d.Delete(t.Context(), latest+partition.MetadataFile) },
		"a changed row":    func(d *memory.Store) error { return edit(d, latest+partition.PayloadFile, "1", "2") },
		"changed metadata": func(d *memory.Store) error { return edit(d, latest+partition.MetadataFile, "{", "{ ") },
	} {
		disk := threeNights(t, s, "1")
		err := record(t, s.on(disk).Sink)
		rig.Check(t, errors.Join(err, damage(disk)))
		var failed []string
		for _, p := range prune(t, s.on(disk), keeping(1)) {
			if p.Action == Failed {
				failed = append(failed, p.Path+"/")
			} else if p.Key == fetch("1", 0, 0).Key && p.Action != Stays {
				t.Errorf("after %s it did %+v", name, p)
			}
		}
		if !slices.Equal(failed, []string{latest}) {
			t.Errorf("after %s it names %q", name, failed)
		}
		wantRuns(t, s.on(disk), fetch("1", 1, 0).Key, 2)
	}
}

func edit(disk *memory.Store, name, from, to string) error {
	content, _ := disk.Content(name)
	ctx := context.Background()
	return errors.Join(disk.Delete(ctx, name), store.CreateOnce(ctx, disk, name, []byte(strings.Replace(string(content), from, to, 1))))
}

func TestAPruneGoesByTheLedgersTimeAndNotByThatOfACopy(t *testing.T) {
	t.Parallel()
	s, written := idleSystem(t), time.Now().Add(-48*time.Hour)
	disk := memory.NewStore(func() time.Time { return written })
	s = s.on(disk)
	finalize(t, s, fetch("1", 0, 0))
	written = time.Now()
	finalize(t, s, fetch("1", 0, 1))
	finalize(t, s, fetch("1", 0, 2))
	err := record(t, s.Sink)
	rig.Check(t, errors.Join(err, edit(disk, fetch("1", 0, 0).Path()+"/"+partition.MetadataFile, "", "")))
	req := keeping(1)
	req.OlderThan = 24 * time.Hour
	prune(t, s, req)
	wantRuns(t, s, fetch("1", 0, 0).Key, 1, 2)
}

func TestAPrunesEventsPushOutNoneThatTheLedgerLacks(t *testing.T) {
	t.Parallel()
	s, ctx := idleSystem(t), t.Context()
	info, err := s.Broker.Handle(broker.EventsStream).Info(ctx)
	rig.Check(t, err)
	info.Config.MaxMsgs = 10
	_, err = s.Broker.JetStream().UpdateStream(ctx, info.Config)
	rig.Check(t, err)
	for n := range 60 {
		finalize(t, s, fetch("1", n/2, n%2))
	}
	other := fetch("2", 0, 0)
	arrive(t, s, other)

	prune(t, s, keeping(1))
	view, err := ledger.Open(ctx, s.Sink.Store)
	rig.Check(t, err)
	stream, err := s.Broker.EventStream(ctx)
	rig.Check(t, err)
	if _, unbroken := view.LastEvent(stream); stream.First == 1 || !unbroken || replay(t, s)[other].Action != ledger.Finalized {
		t.Errorf("the stream begins at %d, the ledger follows it: %t, and has %+v", stream.First, unbroken, replay(t, s)[other])
	}
}

// when returns a store that does something just before the first call that a method makes below a folder.
func when(s store.Store, method, dir string, do func() error) store.Store {
	var once sync.Once
	var failure error
	return sinktest.Intercept(s, func(call sinktest.Call) error {
		if call.Method != method || !strings.HasPrefix(call.Name, dir) {
			return call.Do()
		}
		if once.Do(func() { failure = do() }); failure != nil {
			return failure
		}
		return call.Do()
	})
}

// interruptedPrune returns threeNights after a prune that has recorded its deletions and removed nothing.
func interruptedPrune(t *testing.T, s System) *memory.Store {
	disk := threeNights(t, s, "1")
	prune(t, s.on(when(disk, "Delete", "ads/", func() error { return sinktest.ErrDied })), keeping(1))
	wantRuns(t, s.on(disk), fetch("1", 0, 0).Key, 0, 1, 2)
	return disk
}

func TestAnInterruptedPruneIsNotFinishedOnceTheRunThatStaysIsDamaged(t *testing.T) {
	t.Parallel()
	s := idleSystem(t)
	disk := interruptedPrune(t, s)
	rig.Check(t, edit(disk, fetch("1", 0, 2).Path()+"/"+partition.PayloadFile, "1", "2"))
	prune(t, s.on(disk), keeping(1))
	wantRuns(t, s.on(disk), fetch("1", 0, 0).Key, 0, 1, 2)
	wantRuns(t, s.on(disk), fetch("1", 1, 0).Key, 2)
}

func TestARunThatIsFinalizedWhileAPruneListsIsNoDamage(t *testing.T) {
	t.Parallel()
	s := idleSystem(t)
	disk, metadata := threeNights(t, s, "1"), fetch("1", 0, 2).Path()+"/"+partition.MetadataFile
	content, _ := disk.Content(metadata)
	err := record(t, s.on(disk).Sink)
	rig.Check(t, errors.Join(err, disk.Delete(t.Context(), metadata)))
	req := keeping(1)
	req.Act = false
	finalizing := when(disk, "List", ledger.Dir, func() error { return store.CreateOnce(t.Context(), disk, metadata, content) })
	var actions []PruneAction
	for _, p := range prune(t, s.on(finalizing), req)[:3] {
		actions = append(actions, p.Action)
	}
	if want := []PruneAction{WouldPrune, Stays, Stays}; !slices.Equal(actions, want) {
		t.Errorf("it did %q, want %q", actions, want)
	}
}

// hiding is a store in which one folder cannot be listed, as on a disk.
type hiding struct {
	store.Store
	dir string
}

func (h hiding) List(ctx context.Context, dir string) iter.Seq2[store.File, error] {
	return func(yield func(store.File, error) bool) {
		for file, err := range h.Store.List(ctx, dir) {
			if file.Name == h.dir+"/"+partition.MetadataFile {
				file, err = store.File{Name: h.dir}, store.ErrUnreadable
			}
			if !strings.HasPrefix(file.Name, h.dir+"/") && !yield(file, err) {
				return
			}
		}
	}
}

func TestAFolderThatCannotBeListedDoesNotHideTheLatestRunOfTheKeyBeforeIt(t *testing.T) {
	t.Parallel()
	s := idleSystem(t)
	disk := threeNights(t, s, "1")
	prune(t, s.on(hiding{disk, fetch("1", 1, 0).Path()}), keeping(1))
	wantRuns(t, s.on(disk), fetch("1", 0, 0).Key, 2)
	wantLatestInEvent(t, s, fetch("1", 0, 0), night(2))
	wantRuns(t, s.on(disk), fetch("1", 1, 0).Key, 0, 1, 2)
}
