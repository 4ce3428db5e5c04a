// Package broker is the project's use of NATS JetStream: the connection, the
// assets, and the requests of RAW and RAW_STATE. Other features build their own on a
// Handle. Its calls try once, within a deadline; whether to try again is the
// caller's decision.
package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"slices"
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
	// TLSFirst begins with the TLS handshake, rather than after the server's greeting.
	TLSFirst bool
	// Domain is JetStream's. It is for NewInDomain.
	Domain string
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
		nats.DisconnectErrHandler(logDisconnects(log)),
		nats.ClosedHandler(func(nc *nats.Conn) {
			// After a complaint that it does not know, nats.go closes for good and reports nothing.
			if err := nc.LastError(); err != nil && strings.Contains(strings.ToLower(err.Error()), "maximum") {
				log.Warn("the broker connection is closed", "error", explainConnection(err))
			}
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) { log.Info("reconnected to the broker", "url", Redact(nc.ConnectedUrl())) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !refusesProbe(err) {
				log.Warn("the broker connection reports an error", "error", explainConnection(err))
			}
		}),
	)
	nc, err := nats.Connect(cfg.URL, slices.Concat(opts, extra, []nats.Option{watchProgress})...)
	var badURL *url.Error
	_, plaintext := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case err == nil:
		return nc, nil
	case errors.As(err, &badURL): // Its text would repeat a password.
		return nil, errors.New("NATS_URL is not a list of URLs such as nats://host:4222, separated by commas")
	case errors.Is(err, nats.ErrNoServers):
		return nil, fmt.Errorf("%w at %s", ErrUnreachable, Redact(cfg.URL))
	case errors.Is(err, nats.ErrAuthorization):
		return nil, fmt.Errorf("the broker at %s refuses the credentials; check NATS_CREDS, NATS_NKEY, NATS_USER and NATS_PASSWORD, or NATS_TOKEN (%w)", Redact(cfg.URL), err)
	case hungUp(err):
		// A server that is full says so, but may close before that is read.
		remedy := "if it is full, raise the server's max_connections"
		if !cfg.TLSFirst {
			remedy = "if it wants the TLS handshake first, set NATS_TLS_FIRST=true; " + remedy
		}
		return nil, fmt.Errorf("connecting to %s: %w; the server's log may say why: %s", Redact(cfg.URL), err, remedy)
	case cfg.TLSFirst && plaintext:
		return nil, fmt.Errorf("connecting to %s: %w; the server does not take the TLS handshake first, so unset NATS_TLS_FIRST", Redact(cfg.URL), err)
	default:
		return nil, fmt.Errorf("connecting to %s: %w", Redact(cfg.URL), explainConnection(err))
	}
}

// logDisconnects names max_pending if a server keeps hanging up, since it enforces that
// limit without a word. nats.go makes one call of a handler at a time.
func logDisconnects(log *slog.Logger) nats.ConnErrHandler {
	var lastHangUp time.Time
	return func(_ *nats.Conn, err error) {
		if err == nil {
			return
		}
		if hungUp(err) {
			if time.Since(lastHangUp) < time.Minute {
				err = fmt.Errorf("%w, again; if the server logs Slow Consumer, raise its max_pending to the default, 64MB", err)
			}
			lastHangUp = time.Now()
		}
		log.Warn("lost the broker; reconnecting", "error", explainConnection(err))
	}
}

// hungUp reports whether a server took the connection, and then closed it or kept silent.
func hungUp(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return errors.Is(err, io.EOF) || ok && (op.Op == "read" || op.Op == "write")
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
	if cfg.TLSFirst {
		opts = append(opts, nats.TLSHandshakeFirst())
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

// Broker makes requests of JetStream over a connection that the caller owns. It
// is safe for concurrent use.
type Broker struct {
	nc     *nats.Conn
	js     jetstream.JetStream
	domain string
	events batcher

	// letterRoom and rejectionRoom are what rejections may still take of RAW_DLQ and
	// of RAW_EVENTS.
	letterRoom, rejectionRoom allowance
	// smallPulls is set by shrinkPulls.
	smallPulls atomic.Pointer[smallPulls]
	// starved is set by noteFeed.
	starved atomic.Pointer[starvation]
	// failedFeeds counts those across a leaf node, where nothing else shows that the hub was away.
	failedFeeds atomic.Uint64
	// rights is what the connection's user has been found to have.
	rights rights
}

// New returns a Broker that uses the JetStream of nc's server.
func New(nc *nats.Conn) (*Broker, error) { return NewInDomain(nc, "") }

// NewInDomain returns a Broker that uses the JetStream of a domain, unless that is "".
func NewInDomain(nc *nats.Conn, domain string) (*Broker, error) {
	js, err := JetStream(nc, domain, RequestTimeout)
	b := &Broker{nc: nc, js: js, domain: domain}
	b.events.init(nc, func(ctx context.Context, msg *nats.Msg) (uint64, error) { return b.publish(ctx, TransferTimeout, msg) })
	b.letterRoom = newAllowance(b.measureLetterRoom)
	b.rejectionRoom = newAllowance(b.measureRejectionRoom)
	return b, err
}

// JetStream returns the API of a domain's JetStream or, for "", that of nc's server.
func JetStream(nc *nats.Conn, domain string, timeout time.Duration) (jetstream.JetStream, error) {
	if err := CheckDomain(domain); err != nil {
		return nil, fmt.Errorf("the JetStream domain is %q; %w", domain, err)
	}
	if domain == "" {
		return jetstream.New(nc, jetstream.WithDefaultTimeout(timeout))
	}
	return jetstream.NewWithDomain(nc, domain, jetstream.WithDefaultTimeout(timeout))
}

// CheckDomain refuses a name that cannot be part of a subject.
func CheckDomain(domain string) error {
	if strings.ContainsAny(domain, ".*> \t\r\n") {
		return errors.New("it must be the domain's name alone, such as hub")
	}
	return nil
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
