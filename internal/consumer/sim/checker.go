package sim

import (
	"bytes"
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
}

// expect adds a partition that extractors will send to.
func (c *checker) expect(e *expected) {
	c.partitions = append(c.partitions, e)
	c.byCustomer[e.id.CustomerID] = e
}

var customerIn = regexp.MustCompile(`c-?\d+`)

// about returns the partition that a subject or a file's name is about, with time brought
// up to date, or nil.
func (c *checker) about(name string) *expected {
	e := c.byCustomer[customerIn.FindString(name)]
	if e != nil {
		e.model.Expire(c.server.now())
	}
	return e
}

// lettingGo checks invariant 2 for a message that a checkpoint passes or a trim deletes.
func (c *checker) lettingGo(msg events.Message) {
	e := c.about(msg.Subject)
	if lacks := e.lacksFor(msg.Sequence); lacks != "" {
		c.journal.fail("invariant 2: the broker may delete message %d of %s, but %s", msg.Sequence, e, lacks)
	}
}

var stagedName = regexp.MustCompile(`^(\d{20})(?:\.abort|_(\d+)_\d+_\d+_(\d+)\.segment)$`)

func number(digits string) uint64 {
	n, _ := strconv.ParseUint(digits, 10, 64) // It is 0 for a group that did not match.
	return n
}

// created checks invariants 1 and 3: whoever writes a file, however late, writes what the
// messages call for.
func (c *checker) created(name string, content []byte) {
	e, base := c.about(name), path.Base(name)
	staged := stagedName.FindStringSubmatch(base)
	switch {
	case e == nil:
	case base == partition.PayloadFile:
		if !e.mayFinalizeAs(string(content)) {
			c.journal.fail("invariant 1: %s has the payload\n%sand the model says %+v", e, content, e.model.Outcome)
		}
	case base == partition.MetadataFile:
		if _, found := c.store.Content(path.Dir(name) + "/" + partition.PayloadFile); !found {
			c.journal.fail("invariant 1: %s has metadata and no payload", e)
		}
		e.finalized = true
	case staged != nil:
		position := number(staged[1])
		if got := (snapshot{int(number(staged[2])), int(number(staged[3]))}); !e.mayStage(position, got) {
			c.journal.fail("invariant 3: %s was staged as %s, and the model says %+v", e, base, e.messages[position].after)
		}
		e.staged = max(e.staged, position)
		if strings.HasPrefix(name, store.PrivateDir) {
			e.abortRemembered = max(e.abortRemembered, position)
		}
	default:
		c.journal.fail("a worker wrote %s", name)
	}
}

// deleting checks that only staging which nothing needs is deleted.
func (c *checker) deleting(name string) {
	e, staged := c.about(name), stagedName.FindStringSubmatch(path.Base(name))
	switch {
	case e == nil:
	case staged == nil || !strings.HasPrefix(name, "_staging/"):
		c.journal.fail("invariant 1: a worker deleted %s", name)
	case !e.finalized && number(staged[1]) > e.abortRemembered:
		c.journal.fail("invariant 2: a worker deleted %s, which is neither finalized nor aborted for good", name)
	}
}

// deadLettered checks invariant 5: nothing is rejected but for what it says.
func (c *checker) deadLettered(letter events.DeadLetter) {
	e := c.about(letter.Subject)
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
	e := c.about(event.Partition().CustomerID)
	if event.Finalized != nil {
		if !e.finalized {
			c.journal.fail("invariant 1: %s was announced before it was finalized", e)
		}
		e.announced = true
		return
	}
	switch m := e.messages[event.Rejected.Sequence]; {
	case m == nil || !m.deadLettered && m.sent.Kind != events.Abort:
		c.journal.fail("invariant 2: the rejection of message %d of %s has no dead letter", event.Rejected.Sequence, e)
	default:
		m.reported = true
	}
}

// unsettled says what is still to happen once the extractors are done, or "" if nothing is.
func (c *checker) unsettled() string {
	if raw := c.server.raw; len(raw.messages) > 0 {
		return fmt.Sprintf("the stream still holds messages %d to %d", raw.first, raw.last())
	}
	for _, e := range c.partitions {
		if e.model.Outcome.Finalized && !e.announced {
			return fmt.Sprintf("%s is not announced", e)
		}
	}
	return ""
}

// leftovers returns the staged files of finalized partitions.
func (c *checker) leftovers() []store.File {
	return slices.DeleteFunc(list(c.store, "_staging"), func(f store.File) bool { return !c.about(f.Name).finalized })
}

func list(s *memory.Store, dir string) (files []store.File) {
	for file := range s.List(context.Background(), dir) { // It fails only with its context.
		files = append(files, file)
	}
	return files
}
