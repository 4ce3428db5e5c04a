package sim

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// checker holds each change that a worker makes to the broker or the store against the
// invariants, at the instant of the change. Nothing else can break one. What it expects
// comes from package model, and what it knows of files from docs/storage.md.
type checker struct {
	journal *journal
	server  *server
	store   *memory.Store
	// partitions are in the order of their making, and each has a customer of its own.
	partitions []*expected
	byCustomer map[string]*expected
	plans      []*expectedPlan
	// marked is the highest sequence that the store has had a mark for.
	marked uint64
	// rewound means that a restored RAW has given out sequences for the second time.
	rewound bool
	// leaps is above 0 while the broker's clock is wildly wrong.
	leaps int
	chain chain
	// unsynced are the files that count for nothing yet.
	unsynced []string
}

// expect adds a partition that extractors will send to.
func (c *checker) expect(e *expected) {
	c.partitions = append(c.partitions, e)
	c.byCustomer[e.id.CustomerID] = e
}

var customerIn = regexp.MustCompile(`\bc-?\d+\b`)

// about returns the partition that a subject or a file's name is about, with time brought
// up to date, or nil.
func (c *checker) about(name string) *expected {
	var e *expected
	for _, customer := range customerIn.FindAllString(name, -1) { // A checksum may look like one.
		e = cmp.Or(c.byCustomer[customer], e)
	}
	if e != nil {
		e.unsure = e.unsure || c.leaps > 0
		e.model.Expire(c.server.now())
	}
	return e
}

// gapsMayWaitLonger notes that a worker has seen extractors blocked.
func (c *checker) gapsMayWaitLonger() {
	for _, e := range c.partitions {
		e.lenientUpTo = e.last
	}
}

// losingMessages notes that RAW is about to be deleted or restored. The manual then has
// extractors send their unfinalized partitions again.
func (c *checker) losingMessages() {
	c.rewound = true
	for _, e := range c.partitions {
		e.setbacks++
	}
	c.doubtAll()
}

// doubtAll notes that the messages so far may not keep their sequences, or have made sense of
// their times.
func (c *checker) doubtAll() {
	for _, e := range c.partitions {
		e.unsure = e.unsure || e.last != 0
	}
}

// committing checks a shard's checkpoint as it moves on.
func (c *checker) committing(shard int, from, to uint64) {
	c.recording(to)
	if c.rewound || c.server.raw == nil {
		return // It may be of another history, which is harmless as long as no one trims by it.
	}
	for _, msg := range c.server.raw.after(from) {
		if msg.Shard == shard && msg.Sequence <= to {
			c.lettingGo(msg)
		}
	}
}

// recording checks invariant 7 for a sequence that leaves a worker's memory.
func (c *checker) recording(sequence uint64) {
	if sequence > c.marked && !c.rewound {
		c.journal.fail("invariant 7: sequence %d is recorded, and the store's marks reach only %d", sequence, c.marked)
	}
}

// lettingGo checks invariant 2 for a message that a checkpoint passes or a trim deletes.
func (c *checker) lettingGo(msg events.Message) {
	e := c.about(msg.Subject)
	if e == nil || !e.isSure() || e.isParked(msg.Sequence) {
		return
	}
	if lacks := e.lacksFor(msg.Sequence); lacks != "" {
		c.journal.fail("invariant 2: the broker may delete message %d of %s, but %s", msg.Sequence, e, lacks)
	}
}

var (
	parkedName = regexp.MustCompile(`^_sinkworker/parked/.*/(\d{20})_(\d{20})_\d+\.v1\.(reason|messages|abort)$`)
	markName   = regexp.MustCompile(`^_sinkworker/history/\d{20}_(\d{20})_\d+\.v1\.mark$`)
)

const endingsDir = "_sinkworker/endings/v1/"

var stagedName = regexp.MustCompile(`^(\d{20})(?:\.abort|_(\d+)_\d+_\d+_(\d+)\.segment)$`)

func number(digits string) uint64 {
	n, _ := strconv.ParseUint(digits, 10, 64) // It is 0 for a group that did not match.
	return n
}

// created checks invariants 1 and 3: whoever writes a file, however late, writes what the
// messages call for.
func (c *checker) created(name string, content []byte) {
	c.unsynced = append(c.unsynced, name)
	e, base := c.about(name), path.Base(name)
	staged := stagedName.FindStringSubmatch(base)
	parked := parkedName.FindStringSubmatch(name)
	switch {
	case strings.HasPrefix(name, "_sinkworker/ledger/"):
		c.extendedLedger(name, content)
	case strings.HasPrefix(name, "_sinkworker/index/"), markName.MatchString(name):
	case e != nil && e.doomed && base == partition.PayloadFile && bytes.Contains(content, []byte(afterDeletion)):
		c.journal.fail("the deleted %s has returned", e)
	case e != nil && e.doomed && base == partition.MetadataFile:
		// Its payload may have been deleted under a frozen worker.
	case e == nil, parked != nil && parked[3] == "reason":
	case parked != nil:
		c.recording(number(parked[2]))
		if parked[3] == "abort" {
			e.unsure = true // It drops what the model may have finalized.
			e.setbacks++
		}
	case base == partition.PayloadFile:
		if e.isSure() && !e.mayFinalizeAs(string(content)) {
			c.journal.fail("invariant 1: %s has the payload\n%sand the model says %+v", e, content, e.model.Outcome)
		}
		e.payload = string(content)
	case base == partition.MetadataFile:
		if !c.store.Durable(path.Dir(name) + "/" + partition.PayloadFile) {
			c.journal.fail("invariant 1: %s has metadata and no durable payload", e)
		}
	case staged != nil && strings.HasPrefix(name, endingsDir) == strings.HasSuffix(name, ".abort"):
		position := number(staged[1])
		c.recording(position)
		if got := (snapshot{int(number(staged[2])), int(number(staged[3]))}); e.isSure() && !e.mayStage(position, got) {
			c.journal.fail("invariant 3: %s was staged as %s, and the model says %+v", e, base, e.messages[position])
		}
	default:
		c.journal.fail("a worker wrote %s", name)
	}
}

// deleting checks that only staging which nothing needs is deleted.
func (c *checker) deleting(name string) {
	e, staged := c.about(name), stagedName.FindStringSubmatch(path.Base(name))
	parked := parkedName.FindStringSubmatch(name)
	switch {
	case strings.HasPrefix(name, "_sinkworker/ledger/"), strings.HasPrefix(name, endingsDir):
		c.journal.fail("a worker deleted %s", name)
	case e == nil, e.recorded == "deleted", strings.HasPrefix(name, "_sinkworker/index/"):
	case parked != nil:
		for sequence := range e.messages {
			if e.isSure() && parked[3] != "reason" && number(parked[1]) <= sequence && sequence <= number(parked[2]) && e.lacksFor(sequence) != "" {
				c.journal.fail("invariant 2: a worker deleted %s, and not all that it holds is durable", name)
			}
		}
	case staged == nil || !strings.HasPrefix(name, "_staging/"):
		c.journal.fail("invariant 1: a worker deleted %s", name)
	case !e.finalized && number(staged[1]) > e.aborted:
		c.journal.fail("invariant 2: a worker deleted %s, which is neither finalized nor aborted for good", name)
	}
}

// deadLettered checks invariant 5: nothing is rejected but for what it says.
func (c *checker) deadLettered(letter events.DeadLetter) {
	e := c.about(letter.Subject)
	c.recording(letter.Sequence)
	if !e.isSure() {
		return
	}
	m := e.messages[letter.Sequence]
	if m == nil || !bytes.Equal(letter.Body, m.sent.Body()) {
		c.journal.fail("invariant 2: dead letter %d of %s is not the message", letter.Sequence, e)
		return
	}
	if want := e.reasonFor(letter.Sequence); letter.Reason != want {
		c.journal.fail("invariant 5: message %d of %s was rejected as %q, and the model says %q", letter.Sequence, e, letter.Rejection, want)
	}
	m.deadLettered = true
}

func (c *checker) published(event events.Event) {
	if event.Partition().IsPlan() {
		c.publishedOfPlan(event)
		return
	}
	e := c.about(event.Partition().CustomerID)
	if event.Finalized != nil {
		if !e.finalized {
			c.journal.fail("invariant 1: %s was announced before it was durably finalized", e)
		}
		e.announced = true
		return
	}
	e.setbacks++
	_, hasPayload := c.store.Content(e.id.Path() + "/" + partition.PayloadFile)
	e.conflicted = e.conflicted || event.Rejected.Reason == events.Conflict && hasPayload
	switch m := e.messages[event.Rejected.Sequence]; {
	case !e.isSure():
	case m == nil || !m.deadLettered && m.sent.Kind != events.Abort:
		c.journal.fail("invariant 2: the rejection of message %d of %s has no dead letter", event.Rejected.Sequence, e)
	default:
		m.reported = true
	}
}

// unsettled says what is still to happen, or "" if nothing is.
// It passes over the partitions that the store refuses.
func (c *checker) unsettled() string {
	switch raw := c.server.raw; {
	case raw == nil:
		return "there is no stream"
	case len(raw.messages) > 0:
		return fmt.Sprintf("the stream still holds messages %d to %d", raw.first, raw.last())
	}
	for _, e := range c.partitions {
		if e.extracting && !e.refused {
			return fmt.Sprintf("the extractor of %s is not done", e)
		}
	}
	for _, file := range list(c.store, "_sinkworker/parked") {
		if e := c.about(file.Name); e == nil || !e.refused {
			return file.Name + " is still parked"
		}
	}
	for _, e := range c.partitions {
		if !e.refused && e.isSure() && e.model.Outcome.Finalized && !e.announced {
			return fmt.Sprintf("%s is not announced", e)
		}
	}
	return ""
}

// leftovers returns the staged files of finalized partitions.
func (c *checker) leftovers() []store.File {
	return slices.DeleteFunc(list(c.store, "_staging"), func(f store.File) bool {
		e := c.about(f.Name)
		return e != nil && !e.finalized && !e.doomed
	})
}

// must is for calls that go straight to the store in memory, which cannot fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func list(s *memory.Store, dir string) (files []store.File) {
	for file, err := range s.List(context.Background(), dir) {
		must(err)
		files = append(files, file)
	}
	return files
}
