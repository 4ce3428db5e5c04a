package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// leftover is an attempt whose extractor died before its end.
type leftover struct {
	*delivery
	// stranded tags the messages that wait behind a gap nobody will fill.
	stranded   []string
	strandedAt time.Time
}

// begin sends a job's rows and no end. If they are numbered, some rows and an
// end may follow beyond a gap.
func (e *extractor) begin(ctx context.Context, j job) (leftover, error) {
	l := leftover{delivery: &delivery{extractor: e, fetch: j.firstFetch()}}
	if err := l.play(ctx, l.script(false)); err != nil && !errors.Is(err, errInDoubt) {
		return l, err
	}
	if j.style != numbered {
		return l, nil
	}
	l.strandedAt = time.Now()
	beyond := []part{{from: j.rows + 5, to: j.rows + 10}, {to: j.rows + 10, end: true}}
	for _, p := range beyond[:l.rand.IntN(len(beyond)+1)] {
		tag, err := l.send(ctx, p)
		if err != nil {
			return l, err
		}
		l.stranded = append(l.stranded, tag)
	}
	return l, nil
}

// resume fetches the partition again under the same run ID, at times after an
// abort. At times, too, a last message of the dead attempt arrives afterwards.
func (e *extractor) resume(ctx context.Context, l leftover) error {
	l.extractor = e
	abort, straggle := l.oneIn(3), l.oneIn(2)
	superseded := wire.StaleAttempt
	if abort {
		superseded = wire.Aborted
		e.ledger.abort(l.attempt)
		if _, err := l.publish(ctx, l.attempt.Abort(), true); err != nil {
			return err
		}
		e.ledger.allow(l.inDoubt, wire.Aborted)
	}
	e.ledger.allow(l.stranded, superseded)
	l.abandon()

	// The new attempt's first row closes the old one's gap.
	second := &delivery{extractor: e, fetch: l.next()}
	if second.style == numbered {
		if _, err := second.send(ctx, part{from: 0, to: 1}); err != nil {
			return err
		}
		if time.Since(l.strandedAt) >= gapTimeout {
			e.ledger.allow(l.stranded, wire.MissingRows)
		}
		if straggle {
			if err := l.straggle(ctx, wire.StaleAttempt); err != nil {
				return err
			}
		}
	}
	if err := e.deliver(ctx, second.fetch); err != nil || !straggle {
		return err
	}
	return l.straggle(ctx, wire.StaleAttempt, wire.AlreadyFinalized)
}

// straggle sends one more row of the dead attempt, which must be rejected.
func (l leftover) straggle(ctx context.Context, reasons ...wire.Reason) error {
	tag, err := l.publish(ctx, l.message(part{from: l.rows, to: l.rows + 1}), true)
	l.ledger.require(tag, reasons...)
	l.abandon()
	return err
}
