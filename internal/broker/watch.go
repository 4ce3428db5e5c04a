package broker

import (
	"math"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	pingInterval = 2 * time.Second
	// A connection may stand still for so many seconds.
	patience, longestPatience = 8, 512
	// writeStep is how much of a write has to leave for that to count as progress. The system is
	// told to hold no more unsent, since what it holds looks sent from here.
	writeStep = 32 << 10
)

// watchProgress has a connection count as lost when no byte moves, since a machine that
// vanishes sends no reset. The limits of nats.go would also end one that is only slow, with its
// pings queued behind a large message.
func watchProgress(o *nats.Options) error {
	o.PingInterval, o.MaxPingsOut, o.FlusherTimeout = pingInterval, math.MaxInt, 0
	if o.CustomDialer == nil {
		o.CustomDialer = &net.Dialer{Timeout: o.Timeout, Control: limitUnsent}
	}
	o.CustomDialer = &watcher{dialer: o.CustomDialer}
	return nil
}

// watcher dials the successive sockets of one connection.
type watcher struct {
	dialer nats.CustomDialer
	// requests counts those that an Uplink has in flight.
	requests atomic.Int64
	// longer is the patience for them on the next socket, if the last stood still with some. A
	// proxy may take a message at once, and then pass it on slowly.
	longer atomic.Int64
}

func (w *watcher) Dial(network, address string) (net.Conn, error) {
	conn, err := w.dialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	c := &watchedConn{Conn: conn, closed: make(chan struct{}, 1)}
	go c.watch(w, max(patience, w.longer.Swap(0)))
	return c, nil
}

type watchedConn struct {
	net.Conn
	closed chan struct{}
	// steps is odd while a step of a write waits for the socket.
	steps          atomic.Int64
	heard, stalled atomic.Bool
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.heard.Store(true)
	return n, c.explain(err)
}

func (c *watchedConn) Write(p []byte) (written int, err error) {
	for step := range slices.Chunk(p, writeStep) {
		c.steps.Add(1)
		n, err := c.Conn.Write(step)
		c.steps.Add(1)
		written += n
		if err != nil {
			return written, c.explain(err)
		}
	}
	return written, nil
}

func (c *watchedConn) explain(err error) error {
	if err != nil && c.stalled.Load() {
		return nats.ErrStaleConnection
	}
	return err
}

func (c *watchedConn) Close() error {
	select {
	case c.closed <- struct{}{}:
	default:
	}
	return c.Conn.Close()
}

// watch runs until the socket is closed. It counts ticks, not time, since the process itself may
// have been held up. A write that need not wait shows nothing: a dead peer's buffers take it too.
func (c *watchedConn) watch(w *watcher, patienceForRequests int64) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var stillFor, lastSteps int64
	for {
		select {
		case <-c.closed:
			return
		case <-ticker.C:
		}
		steps := c.steps.Load()
		drained := lastSteps%2 == 1 && steps != lastSteps
		lastSteps = steps
		stillFor++
		if c.heard.Swap(false) || drained {
			stillFor = 0
		}
		switch busy := w.requests.Load() > 0; {
		case busy && stillFor >= patienceForRequests:
			w.longer.Store(min(2*patienceForRequests, longestPatience))
		case !busy && stillFor >= patience:
		default:
			continue
		}
		c.stalled.Store(true)
		_ = c.Close() // It has failed already.
	}
}
