package query_test

import (
	"testing"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// addLetters gives a run so many dead letters, and no events.
func (w *world) addLetters(run string, first uint64, n int) {
	letters := deadletter.New(w.Broker, w.files)
	for i := range n {
		summary := events.LetterSummary{Sequence: first + uint64(i), Subject: events.Subject(oldID(i, run), events.Rows), Rejection: *events.Reject(events.InvalidRow, "it is no object")}
		rig.Check(w.t, letters.PutDeadLetter(w.t.Context(), events.DeadLetter{LetterSummary: summary}))
	}
}

// refuseLetters has further dead letters go to the store.
func (w *world) refuseLetters() {
	info, err := w.Broker.Handle(broker.DeadLettersStream).Info(w.t.Context())
	rig.Check(w.t, err)
	info.Config.MaxMsgs = int64(info.State.Msgs)
	_, err = w.Broker.JetStream().UpdateStream(w.t.Context(), info.Config)
	rig.Check(w.t, err)
}

func TestAnEarlierRunsFloodOfDeadLettersCostsTheLatestRunNothing(t *testing.T) {
	t.Parallel()
	requestsWith := func(letters int) (ofBroker uint64, ofStore int64) {
		w := newLargeNight(t)
		w.addLetters(oldRun, 1000, letters)
		w.refuseLetters()
		w.addLetters("2024-07-02T00:00:00.000Z", 2000, letters)
		before := w.Broker.Conn().Stats().OutMsgs
		ofStore = w.cost(func() { w.wantStates(latest, finalized, finalized, finalized) })
		return w.Broker.Conn().Stats().OutMsgs - before, ofStore
	}
	ofBroker, ofStore := requestsWith(1)
	if moreOfBroker, moreOfStore := requestsWith(300); moreOfBroker > ofBroker || moreOfStore > ofStore {
		t.Errorf("it takes %d requests of the broker and %d of the store, and without the flood %d and %d", moreOfBroker, moreOfStore, ofBroker, ofStore)
	}
}

func TestARunThatHasOnlyDeadLettersIsTheLatestWhereverTheyAre(t *testing.T) {
	inBothSizes(t, func(_ *testing.T, w *world) {
		const inStream, inStore = "2025-07-02T00:00:00.000Z", "2025-07-03T00:00:00.000Z"
		w.finalize(inLastRun(0))
		w.addLetters(inStream, 1000, 2)
		w.addLetters(oldRun, 2000, 2)
		w.wantLatest(inStream)
		w.refuseLetters()
		w.addLetters(inStore, 500, 1)
		w.wantLatest(inStore)
		w.wantStates(latest, query.StateRejected)
	})
}

func TestFindingTheLatestRunOnRecordDoesNotWalkALargeStore(t *testing.T) {
	t.Parallel()
	w := newLargeNight(t)
	for i := range 500 {
		w.create(oldID(i, oldRun).Path() + "/" + partition.MetadataFile)
	}
	before := w.files.listed.Load()
	sel, err := w.LatestOnRecord(t.Context(), latest)
	if listed := w.files.listed.Load() - before; err != nil || sel != latest.InRun(lastRun) || listed > 100 {
		t.Errorf("it found %v after listing %d files: %v", sel, listed, err)
	}
}
