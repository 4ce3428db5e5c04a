package chaos

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

//go:embed loader.py
var pythonLoader string

// loader is a program that comes and goes, fails, and sets events aside.
type loader struct {
	name string
	// live runs it until ctx ends.
	live func(ctx context.Context, l *loader) error
	// done has "finalized" or "deleted", a space and the path, for each event that it has acknowledged.
	done sync.Map
}

var errTryAgain, errRefused = errors.New("try again"), errors.New("refused")

// handle is what the loaders in this process do with an event.
func (l *loader) handle(kind, path string) error {
	switch rand.IntN(12) {
	case 0:
		return errRefused
	case 1:
		return errTryAgain
	}
	l.done.Store(kind+" "+path, true)
	return nil
}

func (s *storm) newLoaders() []*loader {
	all := []*loader{{name: "go", live: s.liveInGo}, {name: "plain", live: s.livePlainly}}
	if s.opts.Python != "" {
		all = append(all, &loader{name: "python", live: s.liveInPython})
	}
	return all
}

// runLoaders has the loaders come and go until ctx ends.
func (s *storm) runLoaders(ctx context.Context, all []*loader) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, l := range all {
		group.Go(func() error {
			for ctx.Err() == nil {
				life, end := context.WithTimeout(ctx, time.Second+rand.N(3*time.Second))
				err := l.live(life, l)
				end()
				if err != nil {
					return fmt.Errorf("the loader %s: %w", l.name, err)
				}
				sleep(ctx, rand.N(s.opts.Duration/4))
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *storm) client() (*client.Client, error) {
	return client.New(s.observer.Conn(), client.WithLogger(slog.New(slog.DiscardHandler)))
}

func (s *storm) liveInGo(ctx context.Context, l *loader) error {
	c, err := s.client()
	if err != nil {
		return err
	}
	handle := func(kind, path string) error {
		err := l.handle(kind, path)
		if errors.Is(err, errRefused) {
			return client.Permanent(err)
		}
		return err
	}
	return c.Subscribe(ctx, client.Subscription{
		Name: l.name, Concurrency: 2, AckWait: 2 * time.Second, RetryDelay: 50 * time.Millisecond,
		OnDeleted: func(_ context.Context, d client.Deletion) error { return handle("deleted", d.Path) },
	}, func(_ context.Context, f client.Finalized) error { return handle("finalized", f.Path) })
}

// livePlainly knows only NATS, and declares nothing.
func (s *storm) livePlainly(ctx context.Context, l *loader) error {
	for ; ctx.Err() == nil; sleep(ctx, 20*time.Millisecond) {
		consumer, err := s.observer.CreateConsumer(ctx, wire.EventStream, jetstream.ConsumerConfig{
			Durable: l.name, FilterSubjects: []string{"partition.finalized.>", "partition.deleted.>"}, AckWait: 2 * time.Second,
		})
		if err != nil {
			continue // The broker or the stream is away.
		}
		batch, err := consumer.Fetch(64, jetstream.FetchMaxWait(500*time.Millisecond))
		if err != nil {
			continue
		}
		for msg := range batch.Messages() {
			event, err := wire.ParseEvent(msg.Subject(), msg.Data())
			if err != nil {
				return err
			}
			// An answer that is lost has the event come again.
			switch err := l.handle(strings.Split(msg.Subject(), ".")[1], event.Data.Path); {
			case err == nil:
				_ = msg.Ack()
			case errors.Is(err, errRefused):
				_ = msg.Term()
			default:
				_ = msg.Nak()
			}
		}
	}
	return nil
}

func (s *storm) liveInPython(ctx context.Context, l *loader) error {
	process, err := testbed.Start(testbed.Command{
		Path: s.opts.Python, Args: []string{"-c", pythonLoader}, Dir: s.opts.Dir,
		Env: append(s.storage.Env(), "NATS_URL="+s.broker.URL(), "PYTHONPATH="+os.Getenv("PYTHONPATH")),
	})
	if err != nil {
		return err
	}
	_ = process.Wait(ctx) // It ends by itself if the broker is down as it starts.
	process.Kill()
	log := process.Log()
	for line := range strings.Lines(log) {
		if event, ok := strings.CutPrefix(line, "done "); ok {
			l.done.Store(strings.TrimSpace(event), true)
		}
	}
	if strings.Contains(log, "ModuleNotFoundError") {
		return errors.New(log)
	}
	return nil
}

// loaded returns nil if every loader has acknowledged each partition and deletion, or is listed as having set it aside.
func (s *storm) loaded(ctx context.Context, all []*loader) error {
	c, err := s.client()
	if err != nil {
		return err
	}
	for _, l := range all {
		setAside := map[string]bool{}
		for entry, err := range c.ListSetAside(ctx, l.name, client.Selection{}) {
			if err != nil {
				return err
			}
			setAside[entry.Path] = true
		}
		owed := map[string]string{}
		for _, p := range s.ledger.completed() {
			owed[p.Attempt.ID.Path()] = "finalized"
		}
		for _, id := range s.ledger.sent.Deleted {
			owed[id.Path()] = "deleted"
		}
		for path, kind := range owed {
			if _, done := l.done.Load(kind + " " + path); !done && !setAside[path] {
				return fmt.Errorf("the loader %s has not heard that %s was %s", l.name, path, kind)
			}
		}
	}
	return nil
}
