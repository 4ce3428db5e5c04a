package sim

import (
	"path"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// The checker counts a file only once it is durable. So a worker that relies on one too early
// fails the run at once, whether or not the power is then cut.

// synced counts the files that have become durable.
func (c *checker) synced() {
	c.unsynced = slices.DeleteFunc(c.unsynced, func(name string) bool {
		if c.store.Durable(name) {
			c.count(name)
			return true
		}
		_, there := c.store.Content(name)
		if e := c.about(name); !there && e != nil && e.recorded == "deleted" && path.Base(name) == partition.MetadataFile {
			e.finalized = true // A deletion took it before its writer's sync, which cannot tell.
		}
		return !there
	})
}

func (c *checker) count(name string) {
	e, staged := c.about(name), stagedName.FindStringSubmatch(path.Base(name))
	parked, mark := parkedName.FindStringSubmatch(name), markName.FindStringSubmatch(name)
	switch {
	case mark != nil:
		c.marked = max(c.marked, number(mark[1]))
	case e == nil, strings.HasPrefix(name, "_sinkworker/index/"):
	case parked != nil && parked[3] != "reason":
		e.parked = append(e.parked, [2]uint64{number(parked[1]), number(parked[2])})
	case path.Base(name) == partition.MetadataFile:
		e.finalized = true
	case staged != nil:
		e.staged = max(e.staged, number(staged[1]))
		if strings.HasPrefix(name, endingsDir) {
			e.aborted = max(e.aborted, number(staged[1]))
		}
	}
}

// poweredUp takes stock after a power cut, and checks that the ledger is still one chain.
func (c *checker) poweredUp() {
	c.synced()
	c.chain = chain{}
	for _, e := range c.partitions {
		e.recorded = ""
	}
	for _, p := range c.plans {
		p.recorded = ""
	}
	for _, file := range list(c.store, "_sinkworker/ledger") {
		content, _ := c.store.Content(file.Name)
		c.extendedLedger(file.Name, content)
	}
}
