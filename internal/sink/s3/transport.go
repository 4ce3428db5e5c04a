package s3

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	dialTimeout = 5 * time.Second
	// idleTimeout frees a connection for another process at this address, before that one's
	// request has used its tries.
	idleTimeout = time.Second
	// keptRefusal reaches past the styles with which an error page begins.
	keptRefusal = 64 << 10
)

// transport sends the SDK's requests over a bounded pool of connections, and
// ends those that stop moving. There is no limit on a request as a whole, so a
// slow link can carry a part of any size. Redirects are not followed.
type transport struct {
	pool         *http.Transport
	share        *share
	stallTimeout time.Duration
}

func newTransport(pool *http.Transport, connections int, stallTimeout time.Duration, share *share) *transport {
	pool.DialContext = share.dial
	pool.IdleConnTimeout = idleTimeout
	pool.MaxConnsPerHost = connections
	pool.MaxIdleConnsPerHost = connections
	pool.MaxIdleConns = connections
	pool.DisableCompression = true
	pool.WriteBufferSize = sentAtOnce
	// Under HTTP/2 a retry would share the connection that has just stalled.
	pool.Protocols = new(http.Protocols)
	pool.Protocols.SetHTTP1(true)
	pool.TLSNextProto = nil
	if pool.TLSClientConfig != nil {
		pool.TLSClientConfig.NextProtos = nil
	}
	return &transport{pool: pool, share: share, stallTimeout: stallTimeout}
}

// Do sends req. Its errors, and those of the reply's body, are *networkError.
func (t *transport) Do(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	watch := &watchdog{ctx: ctx, cancel: cancel, timeout: t.stallTimeout}
	watch.timer = time.AfterFunc(t.stallTimeout, func() { cancel(errStalled) })

	route := new(route)
	defer route.wanted.Store(false)
	req = req.WithContext(route.follow(ctx))
	if t.share.leave() {
		req.Close = true
		context.AfterFunc(ctx, t.share.left)
	}
	req.Header.Set("Accept-Encoding", "identity") // See plainRequests.
	reply, err := t.send(req, watch)
	watch.timer.Stop()
	if err != nil {
		defer cancel(nil)
		failure := watch.explain(err)
		if !route.reused.Load() && ctx.Err() == nil {
			failure.crowded = t.share.turnedAway() || route.shutOut.Load() || errors.Is(err, errShutOut)
		}
		return nil, failure
	}
	reply.Body = &replyBody{body: reply.Body, watch: watch, refusal: reply.StatusCode >= http.StatusMultipleChoices}
	return reply, nil
}

// send has a small body go in one write with the headers, which net/http does only for a
// reader that it knows to be in memory.
func (t *transport) send(req *http.Request, watch *watchdog) (*http.Response, error) {
	switch {
	case req.Body == nil:
	case req.ContentLength > 0 && req.ContentLength <= sentAtOnce:
		content := make([]byte, req.ContentLength)
		_, err := io.ReadFull(req.Body, content)
		if err := errors.Join(err, req.Body.Close()); err != nil {
			return nil, err
		}
		req.Body = io.NopCloser(bytes.NewReader(content))
	default:
		req.Body = &requestBody{req.Body, watch}
	}
	return t.pool.RoundTrip(req)
}

var errStalled = errors.New("the request stalled")

// watchdog cancels one request when its timer runs out.
type watchdog struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	timeout time.Duration
}

func (w *watchdog) explain(err error) *networkError {
	return &networkError{cause: err, stalled: errors.Is(context.Cause(w.ctx), errStalled)}
}

// requestBody restarts the timer whenever the connection takes more bytes. A stream that is
// slow to give them is no stall.
type requestBody struct {
	io.ReadCloser
	watch *watchdog
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.watch.timer.Stop()
	defer b.watch.timer.Reset(b.watch.timeout)
	return b.ReadCloser.Read(p)
}

// replyBody runs the timer only during Read, so a slow caller is no stall.
type replyBody struct {
	body  io.ReadCloser
	watch *watchdog
	// The start of a refusal is kept, because the SDK drops one that is not S3's XML.
	refusal bool
	kept    []byte
}

func (b *replyBody) Read(p []byte) (int, error) {
	b.watch.timer.Reset(b.watch.timeout)
	n, err := b.body.Read(p)
	b.watch.timer.Stop()
	if b.refusal && len(b.kept) < keptRefusal {
		b.kept = append(b.kept, p[:n]...)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.watch.explain(err)
	}
	return n, err
}

func (b *replyBody) Close() error {
	defer b.watch.cancel(nil)
	return b.body.Close()
}

// networkError is a request or reply that did not get through. It does not
// unwrap: its cause is often io.EOF, which must not pass for the end of a file.
type networkError struct {
	cause   error
	stalled bool
	// crowded means that the store is there, and turned a new connection away.
	crowded bool
}

func (e *networkError) Error() string {
	switch {
	case e.stalled:
		return errStalled.Error()
	case errors.Is(e.cause, io.EOF), errors.Is(e.cause, io.ErrUnexpectedEOF):
		return "the connection closed early"
	}
	return e.cause.Error()
}

func (e *networkError) untrusted() bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](e.cause)
	return ok
}

// plaintext tells whether a server without TLS answered an https request.
func (e *networkError) plaintext() bool {
	_, ok := errors.AsType[tls.RecordHeaderError](e.cause)
	return ok
}
