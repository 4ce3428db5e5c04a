package loaders

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const (
	// version is the format of the accounts and of the retries.
	version     = 1
	accountsDir = store.PrivateDir + "/loaders/accounts"
)

var errNewer = retry.Final(errors.New("was written by a newer release; upgrade this program"))

// accounts is what all loaders are owed. Each state that was ever saved is true by itself, and an
// older one merely owes more. So it does not matter which of two keepers saves last.
type accounts struct {
	Version int `json:"version"`
	// Stream is the history that all sequences below belong to, and Holes how many messages had
	// been removed from its middle. Holed is its last sequence when they last became more.
	Stream mark   `json:"events"`
	Holes  uint64 `json:"holes"`
	Holed  uint64 `json:"holed,omitempty"`
	// Ledger is the last file that was entered, by which a new ledger is told from the old.
	Ledger struct {
		Number uint64 `json:"number"`
		SHA256 string `json:"sha256"`
	} `json:"ledger"`
	SetAside SetAsideStream      `json:"set_aside"`
	Loaders  map[string]*account `json:"loaders"`
}

// account is one loader's.
type account struct {
	// Config is for making the consumer again. One that was created after Opened is another loader.
	Config jetstream.ConsumerConfig `json:"consumer"`
	Opened time.Time                `json:"opened_at"`
	// Since is the moment of a Start other than StartAll.
	Start Start     `json:"start"`
	Since time.Time `json:"since"`
	// Lost means that the consumer has not been seen since its stream was deleted or restored.
	Lost bool `json:"lost,omitempty"`
	// Doubt means that what the consumer has settled so far proves nothing.
	Doubt bool `json:"doubt,omitempty"`
	// Term is that of the consumer's leader, whose last advisories may be lost with it.
	Term string `json:"term,omitempty"`
	// SetAside means that it has entries in RAW_SET_ASIDE.
	SetAside bool `json:"set_aside,omitempty"`
	// Books has one for each of its filters, since it may gain one later.
	Books []*book `json:"books"`
}

// follow brings the account in line with the consumer's settings and its floor. last is the stream's
// last sequence at some moment after the consumer was described.
func (a *account) follow(l Consumer, floor, last uint64) {
	filters := l.OwnFilters()
	a.Books = slices.DeleteFunc(a.Books, func(b *book) bool { return !slices.Contains(filters, b.Filter) })
	for _, filter := range filters {
		if !slices.ContainsFunc(a.Books, func(b *book) bool { return b.Filter == filter }) {
			a.Books = append(a.Books, &book{Filter: filter, Skipped: last}) // A consumer does not go back for a new filter.
		}
	}
	for _, b := range a.Books {
		b.Skipped = max(b.Skipped, l.skipped())
		if a.Doubt || a.Term != termOf(l.Cluster) && !l.declares(StoresKey) {
			b.Skipped = max(b.Skipped, floor, l.Delivered.Stream) // It settles events in any order.
		}
		// It has passed over what was sent to it alone, if it has lost that subject.
		b.reopen(func(sent batch) bool { return sent.Direct && !l.direct() })
	}
	if a.Lost {
		a.Opened = l.TimeStamp
	}
	a.Config, a.Term, a.Lost, a.Doubt = l.Config, termOf(l.Cluster), false, false
}

// loseHistory forgets every sequence.
func (a *account) loseHistory() {
	a.Lost, a.Doubt = true, true
	for _, b := range a.Books {
		b.Skipped = 0
		b.reopen(func(batch) bool { return true })
	}
}

// startOver has the whole ledger entered again.
func (a *account) startOver() {
	for _, b := range a.Books {
		*b = book{Filter: b.Filter, Skipped: b.Skipped}
	}
}

// restoration returns the settings of the consumer that takes the place of a lost one.
func (a *account) restoration() jetstream.ConsumerConfig {
	cfg := a.Config
	if cfg.DeliverPolicy == jetstream.DeliverByStartSequencePolicy {
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverAllPolicy, 0
	}
	return cfg
}

// accountsFile is the accounts in the store. A file is never replaced, so each state gets the next number.
type accountsFile struct {
	store   store.Store
	number  uint64
	content []byte
	// older is what the next save deletes. The state before the last stays, in case that one is damaged.
	older []string
}

func accountsName(number uint64) string { return fmt.Sprintf("%s/%012d.json", accountsDir, number) }

// load returns the last state that can be read. With none, every loader is owed all that it cannot be shown to have.
func (f *accountsFile) load(ctx context.Context) (*accounts, error) {
	files, err := store.ListAll(ctx, f.store, accountsDir)
	if err != nil {
		return nil, err
	}
	*f = accountsFile{store: f.store}
	for _, file := range files {
		if number, _ := strconv.ParseUint(strings.TrimSuffix(path.Base(file.Name), ".json"), 10, 64); file.Name == accountsName(number) {
			f.number, f.older = max(f.number, number), append(f.older, file.Name)
		}
	}
	slices.Sort(f.older)
	for _, name := range slices.Backward(f.older) {
		content, err := store.ReadFile(ctx, f.store, name)
		if err != nil {
			return nil, err
		}
		var all accounts
		switch err := json.Unmarshal(content, &all); {
		case all.Version > version:
			return nil, fmt.Errorf("%s %w", name, errNewer)
		case err == nil && all.Version == version && all.Loaders != nil:
			f.content = content
			return &all, nil
		}
	}
	return &accounts{Version: version, Loaders: map[string]*account{}}, nil
}

// save returns store.ErrExists if another keeper has saved since.
func (f *accountsFile) save(ctx context.Context, all *accounts) error {
	content, err := json.Marshal(all)
	if err != nil || bytes.Equal(content, f.content) {
		return err
	}
	name := accountsName(f.number + 1)
	if err := f.store.Create(ctx, name, store.Bytes(content)); err != nil {
		return err
	}
	f.number, f.content, f.older = f.number+1, content, append(f.older, name)
	if spare := len(f.older) - 2; spare > 0 && f.store.Delete(ctx, f.older[:spare]...) == nil {
		f.older = f.older[spare:]
	}
	return nil
}
