package endtoend

import (
	"testing"

	"github.com/nats-io/nats.go"
)

func TestAnAbortedPartitionIsRejectedOnlyIfNothingCuredItsRejection(t *testing.T) {
	const cured, uncured, triedAgain, failedAgain = part("1"), part("2"), part("3"), part("4")
	r := newScene(t, onDisk(t))
	abort := func(p part) *nats.Msg { return p.message("abort", "", "Raw-Attempt", "1") }
	r.StartWorker()
	for _, p := range []part{cured, uncured, triedAgain, failedAgain} {
		r.send(p.numbered(0, 2), p.at(2, "{"))
	}
	r.send(cured.numbered(2, 3), abort(cured))
	r.send(abort(uncured), abort(uncured))
	r.send(abort(triedAgain), triedAgain.numbered(0, 1), abort(triedAgain))
	r.send(failedAgain.numbered(2, 9), abort(failedAgain), failedAgain.at(0, "{"), abort(failedAgain))
	r.AwaitTrimmed()
	r.awaitState(cured.path(), "aborted aborted")
	r.awaitState(uncured.path(), "rejected invalid_row")
	r.awaitState(triedAgain.path(), "aborted aborted")
	r.awaitState(failedAgain.path(), "rejected invalid_row")
}
