// Package broker is the project's use of NATS JetStream: the connection, the
// assets, and each request made of them. Its calls try once, within a deadline;
// whether to try again is the caller's decision.
package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Config says how to reach the broker. The fields mean what they do in the nats
// command-line tool.
type Config struct {
	URL                   string
	Creds, NKey           string
	User, Password, Token string
	CA, Cert, Key         string
}

// ErrUnreachable means that no broker answered.
var ErrUnreachable = errors.New("no NATS server answers")

// PrivateInbox has replies, which for a worker include every row, come on subjects
// that the server can keep other users from hearing.
var PrivateInbox = nats.CustomInboxPrefix("_INBOX.sinkworker")

// Connect opens a connection that reconnects for ever. It logs to log.
func Connect(cfg Config, name string, log *slog.Logger, extra ...nats.Option) (*nats.Conn, error) {
	opts, err := cfg.credentials()
	if err != nil {
		return nil, err
	}
	opts = append(opts,
		nats.Name(name),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250*time.Millisecond),
		nats.IgnoreAuthErrorAbort(),
		// A machine that vanishes sends no reset, so only pings notice.
		nats.PingInterval(2*time.Second),
		nats.MaxPingsOutstanding(3),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn("lost the broker; reconnecting", "error", err)
			}
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) { log.Info("reconnected to the broker", "url", Redact(nc.ConnectedUrl())) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !refusesProbe(err) {
				log.Warn("the broker connection reports an error", "error", err)
			}
		}),
	)
	nc, err := nats.Connect(cfg.URL, append(opts, extra...)...)
	var badURL *url.Error
	switch {
	case err == nil:
		return nc, nil
	case errors.As(err, &badURL): // Its text would repeat a password.
		return nil, errors.New("NATS_URL is not a list of URLs such as nats://host:4222, separated by commas")
	case errors.Is(err, nats.ErrNoServers):
		return nil, fmt.Errorf("%w at %s", ErrUnreachable, Redact(cfg.URL))
	case errors.Is(err, nats.ErrAuthorization):
		return nil, fmt.Errorf("the broker at %s refuses the credentials; check NATS_CREDS, NATS_NKEY, NATS_USER and NATS_PASSWORD, or NATS_TOKEN", Redact(cfg.URL))
	default:
		return nil, fmt.Errorf("connecting to %s: %w", Redact(cfg.URL), err)
	}
}

func (cfg Config) credentials() ([]nats.Option, error) {
	var opts []nats.Option
	if cfg.Creds != "" {
		opts = append(opts, nats.UserCredentials(cfg.Creds))
	}
	if cfg.NKey != "" {
		opt, err := nats.NkeyOptionFromSeed(cfg.NKey)
		if err != nil {
			// The cause would repeat the value, which may be the seed itself.
			return nil, errors.New("NATS_NKEY must name a readable file that holds a user's seed")
		}
		opts = append(opts, opt)
	}
	switch {
	case cfg.User != "" && cfg.Password != "":
		opts = append(opts, nats.UserInfo(cfg.User, cfg.Password))
	case cfg.Token != "":
		opts = append(opts, nats.Token(cfg.Token))
	case cfg.User != "":
		opts = append(opts, nats.Token(cfg.User))
	}
	if cfg.CA != "" {
		opts = append(opts, nats.RootCAs(cfg.CA))
	}
	if cfg.Cert != "" {
		opts = append(opts, nats.ClientCert(cfg.Cert, cfg.Key))
	}
	return opts, nil
}

// Redact returns a list of URLs without their users, passwords and tokens.
func Redact(urls string) string {
	list := strings.Split(urls, ",")
	for i, u := range list {
		list[i] = strings.TrimSpace(u[strings.LastIndexByte(u, '@')+1:])
		if scheme, _, ok := strings.Cut(u, "://"); ok && strings.Contains(u, "@") {
			list[i] = strings.TrimSpace(scheme) + "://" + list[i]
		}
	}
	return strings.Join(list, ",")
}

// Requests are given up soon, because one sent during an election is never
// answered. Those that carry a whole message get longer.
const (
	requestTimeout  = 2 * time.Second
	transferTimeout = 5 * time.Second
)

// Broker makes requests of JetStream over a connection that the caller owns. It
// is safe for concurrent use.
type Broker struct {
	nc     *nats.Conn
	js     jetstream.JetStream
	events batcher

	// standIns is set by Ensure.
	standIns atomic.Pointer[standInSizes]
	// letterRoom and rejectionRoom are what rejections may still take of RAW_DLQ and
	// of RAW_EVENTS.
	letterRoom, rejectionRoom allowance
	// rights is what the connection's user has been found to have.
	rights rights
}

// New returns a Broker that uses nc.
func New(nc *nats.Conn) (*Broker, error) {
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(requestTimeout))
	b := &Broker{nc: nc, js: js, events: batcher{turn: make(chan struct{}, 1)}}
	b.standIns.Store(&standInSizes{events: MinEventsBytes, deadLetters: minDeadLettersBytes})
	b.letterRoom = newAllowance(b.measureLetterRoom)
	b.rejectionRoom = newAllowance(b.measureRejectionRoom)
	return b, err
}

// Conn returns the connection.
func (b *Broker) Conn() *nats.Conn { return b.nc }

// JetStream returns the connection's JetStream API.
func (b *Broker) JetStream() jetstream.JetStream { return b.js }

// publish returns the sequence under which a stream stored msg.
func (b *Broker) publish(ctx context.Context, timeout time.Duration, msg *nats.Msg, opts ...jetstream.PublishOpt) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ack, err := b.js.PublishMsg(ctx, msg, append(opts, jetstream.WithRetryAttempts(0))...)
	if err != nil {
		return 0, Explain(err)
	}
	return ack.Sequence, nil
}
