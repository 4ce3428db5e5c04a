package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// outlet is what assemblers need of the broker.
type outlet interface {
	Message(ctx context.Context, sequence uint64) (events.Message, error)
	PutDeadLetter(ctx context.Context, letter events.DeadLetter) error
	Publish(ctx context.Context, event events.Event) error
}

// fence tells an assembler whether it may act on what it has read. A worker that
// has lost its shard can read across trimmed messages, and cleared staging,
// without seeing a gap.
type fence interface {
	// ticket stands for all that has been read so far, from the stream and the store.
	ticket() uint64
	// confirm returns nil once a renewal of the lease, begun after the ticket was
	// taken, has succeeded. What it confirms is what any owner would have read, so
	// acting on it is harmless however late the action lands.
	confirm(ctx context.Context, ticket uint64) error
}

// services are what a worker's assemblers share.
type services struct {
	sink       *sink.RawSink
	outlet     outlet
	origin     uint64 // of the stream
	gapTimeout time.Duration

	storage, publishing *gate
	inflaters           inflaters
	// held counts the bytes of waiting messages that assemblers keep in memory.
	held atomic.Int64

	log *slog.Logger
	*instruments
}

// heldBudget is how much memory waiting messages may take. Those past it are
// read from the stream again when their turn comes.
const heldBudget = 16 << 20

// assembler carries out the decisions of one partition's assembly. It serves one
// goroutine at a time. It retries storage and the broker without end, so an error
// from it means that ctx has ended or that its shard must be read again; either
// way it is finished.
type assembler struct {
	*services
	fence fence
	// ticket stands for all that the current turn has read.
	ticket uint64
	// id is as the subject spells it. If it is not valid, the sink is never touched.
	id    partition.ID
	valid bool
	// subject is the messages' subject without its last token.
	subject string

	assembly assembly
	opened   bool
	// writer is set while the partition is unfinished, and finalized afterwards,
	// unless its files make no sense.
	writer    *sink.PartitionWriter
	finalized *events.Finalized
	waiting   map[uint64]*events.Message
	// aborted is the sequence of an abort whose staging awaits deletion, or 0.
	aborted uint64
	// reported is the latest rejection of rows that got an event.
	reported rejectionKey
	tracing  partitionSpan
}

func newAssembler(s *services, f fence, subject string) *assembler {
	id, _, invalid := events.ParseSubject(subject + "." + string(events.Rows))
	return &assembler{
		services: s, fence: f, id: id, valid: invalid == nil, subject: subject,
		assembly: assembly{gapTimeout: s.gapTimeout}, tracing: partitionSpan{began: time.Now()},
	}
}

// turn is a batch of work for an assembler.
type turn struct {
	messages []events.Message
	// now is the broker's time up to which these are all the messages, or zero.
	now time.Time
	// stageUpTo asks for staging if that would let the checkpoint pass a message at
	// or before it.
	stageUpTo uint64
	// committed is the shard's checkpoint.
	committed uint64
}

// take does a turn's work. On nil, the stream need keep no message before
// assembly.holdsBack.
func (a *assembler) take(ctx context.Context, t turn) error {
	if err := a.open(ctx); err != nil {
		return err
	}
	a.ticket = a.fence.ticket()
	for i := range t.messages {
		if err := a.handle(ctx, &t.messages[i]); err != nil {
			return err
		}
	}
	if err := a.perform(ctx, a.assembly.expire(t.now), nil, new(decoded)); err != nil {
		return err
	}
	if unstaged := a.assembly.unstaged; unstaged != 0 && unstaged <= t.stageUpTo {
		if err := a.stage(ctx); err != nil {
			return err
		}
	}
	if a.aborted != 0 && a.aborted <= t.committed {
		if err := a.clearAborted(ctx); err != nil {
			return err
		}
	}
	if a.writer == nil {
		return nil
	}
	return a.storage.retry(ctx, a.writer.Rest)
}

func (a *assembler) handle(ctx context.Context, msg *events.Message) error {
	if !a.valid {
		id, _, why := events.ParseSubject(msg.Subject)
		return a.reject(ctx, id, msg, step{attempt: msg.Parsed.Attempt, rejection: why})
	}
	d, err := a.inflaters.decode(ctx, a.id, msg)
	if err != nil {
		return err
	}
	defer a.inflaters.release(&d)
	a.tracing.saw(msg.Header)
	return a.perform(ctx, a.assembly.apply(d.input), msg, &d)
}

// perform carries out steps in order. Those about the current message, if there
// is one, use what has been decoded of it.
func (a *assembler) perform(ctx context.Context, steps []step, current *events.Message, d *decoded) error {
	for _, s := range steps {
		var err error
		isCurrent := current != nil && s.sequence == current.Sequence
		switch {
		case s.action == beginAttempt:
			err = a.writer.Restart(s.attempt)
		case s.action == holdMessage:
			a.hold(*current)
		case s.action == dropMessage:
			a.unhold(s.sequence)
		case s.action == appendRows && isCurrent && d.rows.Len() > 0:
			err = a.append(ctx, d.rows.Skip(int(s.offset)))
		default:
			// These may wait for long, and must not keep a buffer from others meanwhile.
			a.inflaters.release(d)
			msg := current
			if !isCurrent {
				if msg, err = a.recall(ctx, s.sequence); err != nil {
					return err
				}
			}
			if isCurrent && s.action == finalizePartition {
				err = a.finalize(ctx, msg, d)
			} else {
				err = a.performOn(ctx, s, msg)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// performOn carries out a step for which nothing decoded is at hand.
func (a *assembler) performOn(ctx context.Context, s step, msg *events.Message) error {
	switch s.action {
	case rejectMessage:
		return a.reject(ctx, a.id, msg, s)
	case abortAttempt:
		return a.abort(ctx, msg, s)
	case repeatEvent, finishSeal:
		return a.announceAgain(ctx, msg, s.action == finishSeal)
	}
	d, err := a.inflaters.decode(ctx, a.id, msg)
	if err != nil {
		return err
	}
	defer a.inflaters.release(&d)
	if s.action == appendRows {
		return a.append(ctx, d.rows.Skip(int(s.offset)))
	}
	a.inflaters.release(&d)
	return a.finalize(ctx, msg, &d)
}

func (a *assembler) append(ctx context.Context, rows jsonl.Rows) error {
	if a.writer.WriteRows(rows) == nil {
		return nil
	}
	return a.storage.retry(ctx, func() error { return a.writer.WriteRows(rows) })
}

func (a *assembler) hold(msg events.Message) {
	size := footprint(&msg)
	if a.held.Add(size) > heldBudget {
		a.held.Add(-size)
		return
	}
	if a.waiting == nil {
		a.waiting = map[uint64]*events.Message{}
	}
	a.waiting[msg.Sequence] = &msg
}

func (a *assembler) unhold(sequence uint64) *events.Message {
	msg := a.waiting[sequence]
	if msg != nil {
		delete(a.waiting, sequence)
		a.held.Add(-footprint(msg))
	}
	return msg
}

// recall returns a message that has stopped waiting.
func (a *assembler) recall(ctx context.Context, sequence uint64) (*events.Message, error) {
	if msg := a.unhold(sequence); msg != nil {
		return msg, nil
	}
	var msg events.Message
	err := a.publishing.do(ctx, func() (err error) {
		msg, err = a.outlet.Message(ctx, sequence)
		return err
	})
	if errors.Is(err, broker.ErrNoMessage) {
		err = fmt.Errorf("waiting message %d has left the stream: %w", sequence, err)
	}
	return &msg, err
}

// close frees what the assembler holds. What is not staged is dropped.
func (a *assembler) close() {
	for sequence := range a.waiting {
		a.unhold(sequence)
	}
	if a.writer != nil {
		a.writer.Close()
	}
	a.tracing.end()
}
