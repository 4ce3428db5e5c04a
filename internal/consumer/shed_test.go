package consumer

import (
	"testing"
	"time"
)

func TestAShardThatLeavesWhileAPartitionIsRereadKeepsItsShedMessages(t *testing.T) {
	table := newTable(nil)
	sh := table.add(&lease{committed: 5})
	e := &entry{shard: sh, holdsBack: 10, shed: shedding{from: 10, wanted: true}}
	sh.partitions["p"], sh.read = e, 50
	if r := table.follow(); r.position != 9 {
		t.Fatalf("the reader goes back to %d", r.position)
	}
	table.drain(sh)
	table.deliver(nil, 100)
	if table.tendShedding(e, time.Now(), 100); e.shed.from != 10 || table.checkpoint(sh) != 9 {
		t.Errorf("it lacks messages from %d, and the checkpoint is %d", e.shed.from, table.checkpoint(sh))
	}
}
