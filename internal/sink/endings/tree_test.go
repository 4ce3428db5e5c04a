package endings_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

const monday, tuesday = "2024-06-03T01:00:00.000Z", "2024-06-04T01:00:00.000Z"

// written is the date of a disk's first files, and its later ones are dated now.
var written = time.Unix(1717500000, 5)

var quiet = slog.New(slog.DiscardHandler)

func idOf(customer, run string) partition.ID {
	return partition.Parts{"ads", customer, "clicks", "2024-06-01", run}.ID()
}

func treeOn(s store.Store) *endings.Tree { return endings.New(s, sched.System{}) }

func diskWith(t *testing.T, names ...string) *memory.Store {
	now := func() time.Time { return written }
	disk := memory.NewStore(func() time.Time { return now() })
	for _, name := range names {
		rig.Check(t, store.CreateOnce(t.Context(), disk, name, nil))
	}
	now = time.Now
	return disk
}

func wantFiles(t *testing.T, s store.Store, want ...string) {
	t.Helper()
	files, err := store.ListAll(t.Context(), s, "")
	rig.Check(t, err)
	var got []string
	for _, file := range files {
		got = append(got, file.Name)
	}
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("the store has\n%s\nand not\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// The samples never change. Each layout says the same, which is in meaning.
var (
	oldSample = []string{
		"_staging/ads.1/clicks.2024-06-01." + monday + "/00000000000000000007.abort",
		"_sinkworker/aborts/ads.1/clicks.2024-06-01." + monday + "/00000000000000000007.abort",
		"_sinkworker/aborts/ads.2/clicks.2024-06-01." + tuesday + "/00000000000000000003.abort",
		"_sinkworker/discarded/v1/ads/customer_id=2/query_name=clicks/logical_date=2024-06-01/run_id=" + tuesday + "/00000000000000000004",
		"_staging/ads.3/clicks.2024-06-01." + tuesday + "/09223372036854775807.abort",
	}
	movedSample = []string{
		"_sinkworker/endings/v1/aborts/" + monday + "/ads.1/clicks.2024-06-01/00000000000000000007_1717500000000000005.abort",
		"_sinkworker/endings/v1/aborts/" + tuesday + "/ads.2/clicks.2024-06-01/00000000000000000003_1717500000000000005.abort",
		"_sinkworker/endings/v1/discards/" + tuesday + "/ads.2/clicks.2024-06-01/00000000000000000004_1717500000000000005.discard",
		"_sinkworker/endings/v1/deletions/" + tuesday + "/ads.3/clicks.2024-06-01/09223372036854775807_1717500000000000005.deletion",
	}
	sample = []string{
		"_sinkworker/endings/v1/aborts/" + monday + "/ads.1/clicks.2024-06-01/00000000000000000007.abort",
		"_sinkworker/endings/v1/aborts/" + tuesday + "/ads.2/clicks.2024-06-01/00000000000000000003.abort",
		"_sinkworker/endings/v1/discards/" + tuesday + "/ads.2/clicks.2024-06-01/00000000000000000004.discard",
		"_sinkworker/endings/v1/deletions/" + tuesday + "/ads.3/clicks.2024-06-01/09223372036854775807.deletion",
	}
	meaning = []string{"1 abort 7", "2 abort 3", "2 discard 4", "3 deletion 9223372036854775807"}
	// others are no endings, and stay where they are.
	others = []string{
		"_staging/ads.3/clicks.2024-06-01." + tuesday + "/00000000000000000002_1_0_8_1.segment",
		"_staging/ads.1/clicks.2024-06-01." + monday + "/aside/00000000000000000009.abort",
		"_sinkworker/endings/v1/aborts/" + monday + "/ads.1/clicks.2024-06-01/00000000000000000009.abort.bak",
		"_sinkworker/endings/v1/aborts/notes/a.txt",
	}
)

// wantMeaning asks every kind of question, each as a new process would.
func wantMeaning(t *testing.T, s store.Store) {
	t.Helper()
	for sel, want := range map[partition.Selector][]string{
		{}:                       meaning,
		{partition.Run: tuesday}: meaning[1:],
		{partition.Source: "ads", partition.CustomerID: "2"}: meaning[1:3],
		partition.Selector(idOf("1", monday).Parts()):        meaning[:1],
	} {
		var got []string
		for e, err := range treeOn(s).List(t.Context(), sel) {
			rig.Check(t, err)
			got = append(got, fmt.Sprint(e.ID.CustomerID, " ", e.Kind, " ", e.Position))
			if !e.Time.Equal(written) {
				t.Fatalf("%+v is not dated %s", e, written)
			}
		}
		if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
			t.Fatalf("%q has the endings %q, want %q", sel, got, want)
		}
	}
	if runs, err := treeOn(s).Runs(t.Context()); err != nil || !slices.Equal(runs, []partition.RunID{monday, tuesday}) {
		t.Fatalf("the runs are %q, %v", runs, err)
	}
	if runs, err := treeOn(s).Runs(t.Context(), endings.Deletion); err != nil || !slices.Equal(runs, []partition.RunID{tuesday}) {
		t.Fatalf("the runs with deletions are %q, %v", runs, err)
	}
	discarded, err1 := treeOn(s).Of(t.Context(), idOf("2", tuesday))
	deleted, err2 := treeOn(s).Of(t.Context(), idOf("3", tuesday))
	if err := errors.Join(err1, err2); err != nil || discarded != (endings.Ended{UpTo: 3}) || !deleted.Deleted {
		t.Fatalf("a writer finds %+v and %+v, %v", discarded, deleted, err)
	}
}

func TestEndingsOfFormat1AndOfTheOldLayoutAreRead(t *testing.T) {
	for _, names := range [][]string{sample, movedSample, oldSample} {
		wantMeaning(t, diskWith(t, slices.Concat(names, others)...))
	}
}

// frozen is a scheduler whose clock stands at written.
type frozen struct{ sched.System }

func (frozen) Now() time.Time { return written }

func TestEndingsAndDeletionsAreWrittenInFormat1(t *testing.T) {
	ctx, disk := t.Context(), diskWith(t)
	tree, doomed := endings.New(disk, frozen{}), idOf("3", tuesday)
	rig.Check(t, errors.Join(
		tree.Abort(ctx, idOf("1", monday), 7), tree.Abort(ctx, idOf("2", tuesday), 3), tree.Discard(ctx, idOf("2", tuesday), 4),
		tree.BeginDeletion(ctx, doomed), tree.Delete(ctx, doomed), tree.Delete(ctx, doomed)))
	wantFiles(t, disk, append(sample, "_sinkworker/watch/v1/"+tuesday+"_28625000", "_sinkworker/deleting/v2/39eaa60c7c6aa87baad065716edf0e08")...)
	if got, err := tree.Deleting(ctx); err != nil || !slices.Equal(got, []partition.ID{doomed}) {
		t.Errorf("the deletions under way are %v, %v", got, err)
	}
}

// beforeCall returns s as one process sees it, whose calls are made one at a time. Before the
// call with a number it does something, and from then on fails with what that returned.
func beforeCall(s store.Store, number int, do func() error) (_ store.Store, reached *atomic.Bool) {
	var mu sync.Mutex
	var err error
	reached = new(atomic.Bool)
	return sinktest.Intercept(s, func(call sinktest.Call) error {
		mu.Lock()
		defer mu.Unlock()
		if number--; number == -1 {
			reached.Store(true)
			err = do()
		}
		if err != nil {
			return err
		}
		return call.Do()
	}), reached
}

func finishMigration(t *testing.T, disk *memory.Store) {
	t.Helper()
	wantMeaning(t, disk)
	rig.Check(t, treeOn(disk).Migrate(t.Context(), quiet))
	wantFiles(t, disk, slices.Concat(movedSample, others)...)
	disk.CutPower(memory.Never)
	wantMeaning(t, disk)
}

func TestAMigrationThatIsKilledAtAnyCallLosesNothingToAPowerCutAndIsFinishedByTheNext(t *testing.T) {
	for calls, killed := 0, true; killed; calls++ {
		for luck := range 1 << len(oldSample) { // Each bit is the fate of one change that is not synced.
			disk := diskWith(t, slices.Concat(oldSample, others)...)
			dying, reached := beforeCall(disk, calls, func() error { return sinktest.ErrDied })
			err := treeOn(dying).Migrate(t.Context(), quiet)
			if killed = reached.Load(); killed != errors.Is(err, sinktest.ErrDied) {
				t.Fatalf("after %d calls it returned %v", calls, err)
			}
			bits := luck << 1
			disk.CutPower(func() bool { bits >>= 1; return bits&1 == 1 })
			finishMigration(t, disk)
		}
	}
}

func TestAMigrationDoesNotRelyOnACopyThatADeadOneLeftUnsynced(t *testing.T) {
	disk := diskWith(t, slices.Concat(oldSample, others)...)
	for _, name := range movedSample {
		if err := store.CreateOnce(t.Context(), sinktest.DyingBeforeSync(disk, name), name, nil); !errors.Is(err, sinktest.ErrDied) {
			t.Fatal(err)
		}
	}
	finishMigration(t, disk)
	for _, name := range movedSample {
		if !disk.Durable(name) {
			t.Errorf("%s is lost", name)
		}
	}
}

func TestAnotherWorkerMayMigrateTheStoreBeforeAnyCallOfAMigrationOrOfAReader(t *testing.T) {
	for name, work := range map[string]func(store.Store){
		"migration": func(s store.Store) { rig.Check(t, treeOn(s).Migrate(t.Context(), quiet)) },
		"reader":    func(s store.Store) { wantMeaning(t, s) },
	} {
		t.Log(name)
		for calls, overtaken := 0, true; overtaken; calls++ {
			disk := diskWith(t, slices.Concat(oldSample, others)...)
			slow, reached := beforeCall(disk, calls, func() error { return treeOn(disk).Migrate(t.Context(), quiet) })
			work(slow)
			overtaken = reached.Load()
			finishMigration(t, disk)
		}
	}
}

func TestAnOldBackupThatIsRestoredOverAMigratedStoreIsMigratedToo(t *testing.T) {
	disk := diskWith(t, slices.Concat(oldSample[2:], others)...)
	tree := treeOn(disk)
	rig.Check(t, tree.Migrate(t.Context(), quiet))
	disk.Restore(diskWith(t, slices.Concat(oldSample[:2], movedSample[1:], others)...))
	wantMeaning(t, disk)
	rig.Check(t, tree.Migrate(t.Context(), quiet))
	wantFiles(t, disk, slices.Concat(movedSample, others)...)
}

func TestOldEndingsThatAWorkerMayNotDeleteStillCountAndItSaysWhatToDo(t *testing.T) {
	disk := diskWith(t, oldSample...)
	tree := treeOn(sinktest.Intercept(disk, func(call sinktest.Call) error {
		if call.Body != nil && strings.HasSuffix(call.Name, ".deletion") || call.Name == oldSample[0] {
			return errors.New("access denied")
		}
		return call.Do()
	}))
	var log strings.Builder
	rig.Check(t, tree.Migrate(t.Context(), slog.New(slog.NewTextHandler(&log, nil))))
	ended, err := tree.Of(t.Context(), idOf("3", tuesday))
	if err != nil || !ended.Deleted || !strings.Contains(log.String(), "access denied") || !strings.Contains(log.String(), "Let workers list and delete") {
		t.Errorf("it finds %+v, %v, and has logged %q", ended, err, &log)
	}
	wantMeaning(t, disk)
}

func TestADeletionOfTheLastDayIsStillWatchedAfterTheMigration(t *testing.T) {
	tree := endings.New(diskWith(t, oldSample...), frozen{})
	rig.Check(t, tree.Migrate(t.Context(), quiet))
	var watched []partition.ID
	for e, err := range tree.Watched(t.Context(), time.Time{}) {
		rig.Check(t, err)
		watched = append(watched, e.ID)
	}
	if !slices.Equal(watched, []partition.ID{idOf("3", tuesday)}) {
		t.Errorf("it watches %v", watched)
	}
}

// crowded is a store that creates nothing until so many files are being created at once.
type crowded struct {
	store.Store
	missing atomic.Int64
	full    chan struct{}
}

func (s *crowded) Create(ctx context.Context, name string, body store.Body) error {
	if s.missing.Add(-1) == 0 {
		close(s.full)
	}
	return errors.Join(sched.System{}.Wait(ctx, s.full), s.Store.Create(ctx, name, body))
}

func TestAMigrationMovesAHundredEndingsAtOnce(t *testing.T) {
	var names []string
	for n := range 300 {
		names = append(names, "_sinkworker/aborts/"+idOf(fmt.Sprint(n), monday).FlatPath()+"/00000000000000000001.abort")
	}
	s := &crowded{Store: diskWith(t, names...), full: make(chan struct{})}
	s.missing.Store(100)
	rig.Check(t, treeOn(s).Migrate(rig.Context(t), quiet))
	if moved, err := store.ListAll(t.Context(), s, endings.Root); err != nil || len(moved) != len(names) {
		t.Errorf("it moved %d, %v", len(moved), err)
	}
}

func TestAnEndingThatIsFoundOutlastsAPowerCut(t *testing.T) {
	disk, id := diskWith(t), idOf("1", monday)
	if err := treeOn(sinktest.DyingBeforeSync(disk, "")).Abort(t.Context(), id, 7); !errors.Is(err, sinktest.ErrDied) {
		t.Fatal(err)
	}
	for _, when := range []string{"before", "after"} {
		if ended, err := treeOn(disk).Of(t.Context(), id); err != nil || ended.UpTo != 7 {
			t.Fatalf("%s the cut: %+v, %v; want an abort at 7", when, ended, err)
		}
		disk.CutPower(memory.Never)
	}
}
