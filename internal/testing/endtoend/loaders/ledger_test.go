package loaders

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// lengthenLedger adds files that concern no loader of finalized events.
func (s scene) lengthenLedger(n int) {
	files, err := filesystem.Open(s.Root())
	rig.Check(s.t, err)
	w := ledger.NewWriter(files, sched.System{})
	for _, customer := range customers(n) {
		_, err := w.Append(s.t.Context(), []ledger.Entry{{Action: ledger.Deleted, ID: idOf(customer), Time: time.Now()}})
		rig.Check(s.t, err)
	}
}

// damageLedger changes a byte in each file of the ledger that has a text.
func (s scene) damageLedger(text string) {
	names, err := filepath.Glob(filepath.Join(s.Root(), ledger.Dir, "*/*"))
	rig.Check(s.t, err)
	damaged := false
	for _, name := range names {
		if content, _ := os.ReadFile(name); bytes.Contains(content, []byte(text)) {
			damaged = true
			rig.Check(s.t, errors.Join(os.Remove(name), os.WriteFile(name, append(content, ' '), 0o600)))
		}
	}
	if !damaged {
		s.t.Fatalf("no file of the ledger has %s", text)
	}
}

func TestALoaderThatIsOwedPartOfAFileThatIsThenDamagedGetsThatPart(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{}).patient()
	s.extract("3", "2", "1") // The index has them in the opposite order.
	rig.Check(t, s.worker.Stop(rig.Context(t)))
	half := s.plainLoader(jetstream.ConsumerConfig{Durable: "half", FilterSubject: "partition.finalized.*.*.*.*.>"})
	rig.Check(t, s.next(half).DoubleAck(t.Context()))
	s.worker = s.StartWorker()
	s.awaitLoader("half", missed(0))
	s.purgeEvents()
	s.awaitLoader("half", missed(2))
	rig.Check(t, s.worker.Stop(rig.Context(t)))
	s.lengthenLedger(20)
	s.damageLedger(`"customer_id":"1"`)
	s.StartWorker()
	s.wantDrained(client.Subscription{Name: "half"}, "1 2 3")
}

func TestDamageToTheLedgersLastFileRepeatsNoHistory(t *testing.T) {
	t.Parallel()
	s, sub := newScene(t, rig.Options{}).patient(), client.Subscription{Name: "current"}
	s.extract("1")
	s = s.patient()
	s.lengthenLedger(1)
	s.wantDrained(sub, "1")
	rig.Check(t, s.worker.Stop(rig.Context(t)))
	s.purgeEvents()
	s.damageLedger(`"customer_id":"10"`)
	s.StartWorker()
	s.wantDrained(sub, "")
}

func TestALedgerThatIsReplacedUnderARunningWorkerIsFollowedFromItsStart(t *testing.T) {
	t.Parallel()
	s, sub := newScene(t, rig.Options{}), client.Subscription{Name: "away"}
	s.lengthenLedger(8)
	s.wantDrained(sub, "")
	rig.Check(t, os.Rename(filepath.Join(s.Root(), ledger.Dir), filepath.Join(t.TempDir(), "old")))
	s.extract("1")
	s.purgeEvents()
	s.awaitLoader("away", missed(1))
}

func TestABatchJobGetsAnEventThatWasRemovedBeforeTheLedgerHadIt(t *testing.T) {
	t.Parallel()
	s, sub := newScene(t, rig.Options{}).patient(), client.Subscription{Name: "batch"}
	s.wantDrained(sub, "")
	s.extract("1", "2", "3")
	rig.Check(t, s.Stream(broker.EventsStream).DeleteMsg(t.Context(), 2))
	s.wantDrained(sub, "1 2 3")
}
