package chaos

import (
	"slices"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// ledger records what the extractors send, for the checker.
type ledger struct {
	mu   sync.Mutex
	tags int
	sent check.Sent // read it once the extractors have stopped
}

func newLedger() *ledger {
	return &ledger{sent: check.Sent{Excuses: map[string]check.Excuse{}}}
}

// tag gives msg a name of its own, and returns it.
func (l *ledger) tag(msg *nats.Msg) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tags++
	tag := strconv.Itoa(l.tags)
	msg.Header.Set(check.TagHeader, tag)
	return tag
}

// allow records that the tagged messages may be rejected for these reasons.
func (l *ledger) allow(tags []string, reasons ...wire.Reason) {
	for _, tag := range tags {
		l.excuse(tag, false, reasons)
	}
}

// require records that a message must be rejected, for one of these reasons.
func (l *ledger) require(tag string, reasons ...wire.Reason) { l.excuse(tag, true, reasons) }

func (l *ledger) excuse(tag string, required bool, reasons []wire.Reason) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.sent.Excuses[tag]
	l.sent.Excuses[tag] = check.Excuse{Reasons: append(old.Reasons, reasons...), Required: old.Required || required}
}

// abort records that an abort is about to be sent.
func (l *ledger) abort(attempt wire.Attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent.Aborted = append(l.sent.Aborted, attempt)
}

// completed returns the partitions that are complete so far.
func (l *ledger) completed() []check.Partition {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.sent.Partitions)
}

// complete records that the broker has acknowledged all of f.
func (l *ledger) complete(f fetch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent.Partitions = append(l.sent.Partitions, check.Partition{Attempt: f.attempt, Report: f.report})
}
