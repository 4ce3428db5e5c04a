package loaders

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func TestTheFirstFormatOfTheAccountsOpensPastADamagedSuccessorAndANewerOneIsRefused(t *testing.T) {
	t.Parallel()
	sample, err := os.ReadFile("testdata/accounts.v1.json")
	file := accountsFile{store: memory.NewStore(time.Now)}
	create := func(number uint64, content []byte) error {
		return file.store.Create(t.Context(), accountsName(number), store.Bytes(content))
	}
	if err := errors.Join(err, create(1, sample), create(2, sample[:100])); err != nil {
		t.Fatal(err)
	}
	all, err := file.load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	b := all.Loaders["warehouse"].Books[0]
	if owed, resent := b.missed(38); owed != 20 || resent != 2 {
		t.Errorf("%d are owed and %d sent again, want 20 and 2", owed, resent)
	}
	// A floor proves nothing of events that the stream had dropped by then.
	b.settle(40, events.Stream{First: 38, Last: 40})
	if owed, resent := b.missed(40); owed != 24 || resent != 0 {
		t.Errorf("after a loss %d are owed and %d sent again, want 24 and 0", owed, resent)
	}

	if err := create(3, []byte(`{"version":2}`)); err != nil {
		t.Fatal(err)
	}
	if _, err := file.load(t.Context()); !errors.Is(err, errNewer) {
		t.Errorf("got %v", err)
	}
}

func TestTheFirstFormatOfARetrysReceiptOpensWhole(t *testing.T) {
	t.Parallel()
	sample, err := os.ReadFile("testdata/retry.v1.json")
	var note receipt
	if err := errors.Join(err, json.Unmarshal(sample, &note)); err != nil {
		t.Fatal(err)
	}
	if again, err := json.Marshal(note); err != nil || !bytes.Equal(again, bytes.TrimSpace(sample)) {
		t.Errorf("it reads as %s, %v", again, err)
	}
}
