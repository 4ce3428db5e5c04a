// Package client is how Go programs use sinkworker.
//
// An extractor connects and writes partitions: see [Client.WritePartition]. A
// loader hears of finalized partitions with [Client.Subscribe], and reads them
// through a [Sink], on a folder or in a bucket.
//
// Spans go to OpenTelemetry's global tracer provider unless an option says
// otherwise, and one trace runs from an extractor through the worker to a loader.
package client

import (
	"cmp"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/config"
)

// Client talks to sinkworker through NATS. It is safe for concurrent use.
type Client struct {
	nc      *nats.Conn
	js      jetstream.JetStream
	broker  *broker.Broker
	uplink  *broker.Uplink
	ownsNC  bool
	log     *slog.Logger
	tracers trace.TracerProvider
	tracer  trace.Tracer

	domain      string
	compression Compression
	batchSize   int

	// warnings is shared, since an outage holds up all writers alike.
	warnings rate.Sometimes
}

// Compression is how rows are compressed on their way to the worker. It has no
// effect on how they are stored.
type Compression = codec.Codec

// The kinds of compression.
const (
	Uncompressed = codec.None
	Zstd         = codec.Zstd
	Gzip         = codec.Gzip
)

// An Option changes a Client's defaults.
type Option func(*Client)

// WithCompression sets the compression of rows. The default is Zstd.
func WithCompression(compression Compression) Option {
	return func(c *Client) { c.compression = compression }
}

// WithBatchSize sets the most bytes of rows in one message, before compression.
// The default, and the limit, is half of the broker's max_payload.
func WithBatchSize(bytes int) Option { return func(c *Client) { c.batchSize = bytes } }

// WithDomain names JetStream's domain, which a client of a leaf node needs. For
// [Connect] the default is NATS_JS_DOMAIN.
func WithDomain(domain string) Option { return func(c *Client) { c.domain = domain } }

// WithLogger sets where retries are reported. The default is slog.Default.
func WithLogger(log *slog.Logger) Option { return func(c *Client) { c.log = log } }

// WithTracerProvider sets where spans go.
func WithTracerProvider(tracers trace.TracerProvider) Option {
	return func(c *Client) { c.tracers = tracers }
}

// Connect reaches the broker that the environment names, as the sinkworker
// command does: NATS_URL, NATS_CREDS and so on. It reads no other variables. The
// connection is restored whenever it is lost, until Close.
func Connect(opts ...Option) (*Client, error) {
	cfg, err := config.LoadConnection(os.Environ())
	if err != nil {
		return nil, err
	}
	c := newClient(opts)
	nc, err := broker.Connect(cfg, "sinkworker client", c.log)
	if err != nil {
		return nil, err
	}
	c.ownsNC = true
	c.domain = cmp.Or(c.domain, cfg.Domain)
	return c.use(nc)
}

// New returns a client that uses nc, which stays the caller's to close.
func New(nc *nats.Conn, opts ...Option) (*Client, error) { return newClient(opts).use(nc) }

func newClient(opts []Option) *Client {
	c := &Client{log: slog.Default(), tracers: otel.GetTracerProvider(), compression: Zstd}
	c.warnings.Interval = 10 * time.Second
	for _, opt := range opts {
		opt(c)
	}
	c.tracer = c.tracers.Tracer("github.com/sinkworker/sinkworker/client")
	return c
}

func (c *Client) use(nc *nats.Conn) (*Client, error) {
	c.nc = nc
	js, err := broker.JetStream(nc, c.domain, requestTimeout)
	if err == nil {
		c.broker, err = broker.NewInDomain(nc, c.domain)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	if nc.IsConnected() {
		// An account's max_payload comes just after the login. Without it, sending says what is wrong.
		_ = nc.FlushTimeout(requestTimeout)
	}
	c.js, c.uplink = js, broker.NewUplink(js)
	return c, nil
}

// requestTimeout is how long one try waits for the broker.
const requestTimeout = 5 * time.Second

// Close closes the connection if Connect opened it. Rows that a writer has not
// sent are dropped.
func (c *Client) Close() {
	if c.ownsNC {
		c.nc.Close()
	}
}
