package loaders

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// round is one look of a keeper at all loaders. The order of its reads is what makes them evidence.
type round struct {
	*Keeper
	loaders []*attended
	// stream is the state that was read last.
	stream events.Stream
	view   *ledger.View
	// askers names the loaders that have asked how they stand, and so are asking for events too.
	askers []string
	// sequences has the answers of Broker.LastEvent, and deleting that of deletions.
	sequences map[string]uint64
	deleting  map[partition.ID]bool
	// busy means that it has got further, and that another round should follow at once.
	busy bool
	// trouble is what has failed for some loaders only.
	trouble error
}

// attended is a loader during a round.
type attended struct {
	*account
	*habits
	consumer Consumer
	floor    uint64
	// asking means that it is taking events, and asked that this round answers its question.
	asking, asked bool
	// fresh means that this round has opened its account.
	fresh bool
	// stalled means that it has settled nothing since the last round.
	stalled bool
	// unsure means that its deferred deletions could not be looked at.
	unsure bool
}

var errReplaced = errors.New("RAW_EVENTS was replaced meanwhile")

// reckon brings the accounts up to date, and saves them.
func (r *round) reckon(ctx context.Context) (_ map[string]Standing, err error) {
	if r.accounts == nil {
		if r.accounts, err = r.file.load(ctx); err != nil {
			return nil, err
		}
	}
	if len(r.accounts.Loaders) == 0 {
		if listed, err := r.broker.Consumers(ctx); err != nil || len(listed) == 0 {
			r.deleted.Store(false)
			return nil, err
		}
	}
	if err := r.firstLook(ctx); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{r.attend, r.readLedger, r.look, r.settle, r.look} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.file.save(ctx, r.accounts); err != nil {
		return nil, err
	}
	standings := map[string]Standing{}
	for _, l := range r.loaders {
		standings[l.consumer.Name] = r.standing(l)
	}
	return standings, nil
}

// firstLook is look, but accepts another history.
func (r *round) firstLook(ctx context.Context) error {
	deleted := r.deleted.Swap(false)
	err := r.look(ctx)
	if errors.Is(err, errReplaced) || err == nil && deleted {
		r.accounts.Holed = 0
		for _, a := range r.accounts.Loaders {
			a.loseHistory()
		}
		err = r.file.save(ctx, r.accounts)
	}
	if err != nil && deleted {
		r.Doubt()
	}
	return err
}

// look reads the stream's state, and returns errReplaced if that is of another history than the last.
func (r *round) look(ctx context.Context) (err error) {
	if r.stream, err = r.broker.EventStream(ctx); err != nil {
		return err
	}
	continues, err := r.accounts.Stream.continuesIn(ctx, r.broker, r.stream)
	if err != nil {
		return err
	}
	// Nothing says which events have gone from the middle.
	if r.stream.Holes() > r.accounts.Holes {
		r.accounts.Holed, r.busy = r.stream.Last, true
		clear(r.sequences)
		for _, a := range r.accounts.Loaders {
			for _, b := range a.Books {
				b.reopen(func(batch) bool { return true })
			}
		}
	}
	r.accounts.Stream, r.accounts.Holes = markOf(r.stream), r.stream.Holes()
	if !continues || r.deleted.Load() {
		return errReplaced
	}
	return nil
}

// attend finds the loaders and their floors, and opens and closes accounts.
func (r *round) attend(ctx context.Context) error {
	listed, err := r.broker.Consumers(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.accounts.Loaders)) {
		if !slices.ContainsFunc(listed, func(l Consumer) bool { return l.Name == name }) {
			r.troubled(name, r.seek(ctx, name))
		}
	}
	for _, consumer := range listed {
		floor, err := consumer.floor(ctx, r.broker, r.stream.Last)
		if err != nil {
			return err
		}
		a := r.accounts.Loaders[consumer.Name]
		fresh := a == nil || !a.Lost && consumer.Created.After(a.Opened)
		if fresh {
			a = newAccount(consumer)
			r.accounts.Loaders[consumer.Name] = a
			delete(r.habits, consumer.Name)
		}
		r.loaders = append(r.loaders, r.observe(&attended{account: a, consumer: consumer, floor: floor, fresh: fresh}))
	}
	setAside, err := r.broker.Tidy(ctx, listed)
	if err == nil {
		r.accounts.noteSetAside(setAside)
	}
	return err
}

// seek makes a loader's consumer again if it was lost with the stream, and forgets one that was removed.
func (r *round) seek(ctx context.Context, name string) error {
	if _, err := r.broker.Consumer(ctx, name); !errors.Is(err, ErrNoLoader) {
		return err
	}
	a := r.accounts.Loaders[name]
	if !a.Lost {
		delete(r.accounts.Loaders, name)
		delete(r.habits, name)
		return nil
	}
	if err := r.broker.CreateConsumer(ctx, a.restoration()); err != nil {
		return err
	}
	r.log.InfoContext(ctx, "made a loader's consumer again, which was lost with RAW_EVENTS", "loader", name)
	r.busy = true
	return nil
}

func (r *round) troubled(loader string, err error) {
	if err != nil {
		r.trouble = errors.Join(r.trouble, fmt.Errorf("loader %s: %w", loader, err))
	}
}

// observe compares a loader with the last round.
func (r *round) observe(l *attended) *attended {
	now, consumer := r.scheduler.Now(), l.consumer
	if l.habits = r.habits[consumer.Name]; l.habits == nil {
		l.habits = &habits{previous: consumer, working: now}
		r.habits[consumer.Name] = l.habits
	}
	l.asked = slices.Contains(r.askers, consumer.Name)
	l.asking = l.asked || l.asks(consumer)
	l.stalled = consumer.AckFloor.Consumer == l.previous.AckFloor.Consumer
	if !l.stalled || l.asking && consumer.pending() == 0 {
		l.working = now
	}
	l.previous = consumer
	return l
}

// noteSetAside doubts the loaders that may have set something aside of which there is no entry.
func (all *accounts) noteSetAside(now SetAsideStream) {
	before := all.SetAside
	replaced := !before.Created.IsZero() && !before.Created.Equal(now.Created)
	filled := before.Full || now.Full || before.FullAt > 0 && now.Last >= before.FullAt
	unsafe := filled || before.Route != "" && before.Route != now.Route
	for name, a := range all.Loaders {
		if replaced && a.SetAside {
			a.startOver()
		}
		a.Doubt = a.Doubt || replaced || unsafe && a.Config.Metadata[StoresKey] == ""
		a.SetAside = now.Counts[name] > 0
	}
	all.SetAside = now
}

// readLedger first has the ledger catch up, if a loader may be owed what it lacks. The accounts
// start over if they are of another ledger.
func (r *round) readLedger(ctx context.Context) (err error) {
	if r.view, err = r.recorder.View(ctx); err != nil {
		return err
	}
	if slices.ContainsFunc(r.loaders, func(l *attended) bool { return !r.copied(l) }) {
		if err := r.recorder.CopyEvents(ctx); err != nil {
			return err
		}
		if r.view, err = r.recorder.View(ctx); err != nil {
			return err
		}
	}
	if known := r.accounts.Ledger; known.SHA256 != r.view.SHA256() {
		same, err := ledger.Has(ctx, r.sink.Store, known.Number, known.SHA256)
		if err != nil {
			return err
		}
		for _, a := range r.accounts.Loaders {
			if !same {
				a.startOver()
			}
		}
	}
	r.accounts.Ledger.Number, r.accounts.Ledger.SHA256 = r.view.Last(), r.view.SHA256()
	return nil
}

// copied reports whether each event that the ledger has yet to copy is still there for the loader.
func (r *round) copied(l *attended) bool {
	last, unbroken := r.view.LastEvent(r.stream)
	return unbroken && last >= min(max(l.consumer.skipped(), r.accounts.Holed), r.stream.Last) &&
		!slices.ContainsFunc(l.Books, func(b *book) bool { return last < min(b.Skipped, r.stream.Last) })
}

// settle does the books.
func (r *round) settle(ctx context.Context) error {
	for _, l := range r.loaders {
		if l.fresh {
			if err := r.open(ctx, l); err != nil {
				return err
			}
		}
		l.follow(l.consumer, l.floor, r.stream.Last)
		err := r.resumeDeferred(ctx, l)
		r.troubled(l.consumer.Name, err)
		l.unsure = err != nil
		for _, b := range l.Books {
			b.settle(l.floor, r.stream)
			// What it has settled of a batch would otherwise be owed again with the rest.
			b.reopen(func(awaited batch) bool { return l.stalled && !awaited.Resent && awaited.First <= l.floor })
			err := r.examine(ctx, l, b)
			r.troubled(l.consumer.Name, err)
			r.busy = r.busy || err == nil && len(b.Open) > 0
		}
	}
	return r.finishRetries(ctx)
}

func (r *round) standing(l *attended) Standing {
	s := Standing{Checked: r.recorder.Vouches(r.view, r.stream) && r.copied(l) && !l.unsure}
	var resent uint64
	var awaited int
	for _, b := range l.Books {
		owed, sent := b.missed(l.floor)
		s.Missed, resent, awaited = s.Missed+owed, resent+sent, awaited+len(b.Awaited)
		s.Checked = s.Checked && len(b.Open) == 0 && b.Entered >= r.view.Last()
		for _, e := range r.view.Unread() {
			s.Checked = s.Checked && !events.FilterMatches(b.Filter, events.TypeFinalized.Subject(e.ID))
		}
	}
	s.Missed += min(resent, l.consumer.pending())
	s.Idle = s.Checked && !l.isOwed() && awaited == 0 && l.consumer.pending() == 0
	return s
}

func (l *attended) isOwed() bool {
	return slices.ContainsFunc(l.Books, func(b *book) bool { return len(b.Owed) > 0 })
}

// absentDebtors names the loaders that are owed something, and are not asking.
func (r *round) absentDebtors() (names []string) {
	for _, l := range r.loaders {
		if l.isOwed() && !l.asking {
			names = append(names, l.consumer.Name)
		}
	}
	return names
}
