// Package webui is the read-only console that `sinkworker ui` serves. It lays out what
// the packages query, status and loaders answer, and says so where they cannot.
//
// Every page is one level below the root and links to others by relative URLs, so the
// console works under any path prefix. The pages work without their script, which only
// keeps them current.
package webui

import (
	"context"
	"embed"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/query"
)

//go:embed pages static
var files embed.FS

// Names are those under which the console answers, besides loopback's and the address that
// a request came to. Refusing others keeps a web site that points its own name at this
// machine from reading the pages.
type Names struct {
	Hosts []string
	// Prefixes, such as /sinkworker, are paths that a proxy may or may not strip.
	Prefixes []string
}

// Serve answers on listener until ctx ends. Both parts of system must be set, though either
// may be down.
func Serve(ctx context.Context, listener net.Listener, system query.System, names Names) error {
	ctx, stop := context.WithCancel(ctx)
	s := newSource(ctx, system)
	defer s.wait()
	defer stop()
	server := &http.Server{Handler: names.guard(routes(s)), ReadHeaderTimeout: 5 * time.Second, IdleTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

const policy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func (n Names) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		if !n.include(r) {
			http.Error(w, "The console does not answer under this host name. If it should, start it with --url and the address in your browser.", http.StatusMisdirectedRequest)
			return
		}
		for _, prefix := range n.Prefixes {
			if r.URL.Path == prefix {
				http.Redirect(w, r, prefix+"/", http.StatusFound)
				return
			}
			if strings.HasPrefix(r.URL.Path, prefix+"/") {
				http.StripPrefix(prefix, next).ServeHTTP(w, r)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (n Names) include(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	ip := net.ParseIP(host)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	isHost := func(name string) bool { return strings.EqualFold(name, host) }
	return isHost("localhost") || ip.IsLoopback() || local != nil && local.IP.Equal(ip) || slices.ContainsFunc(n.Hosts, isHost)
}

func routes(s *source) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.Handle("GET /{$}", serve(s, "overview", showOverview))
	mux.Handle("GET /pipeline", serve(s, "pipeline", showPipeline))
	mux.Handle("GET /runs", serve(s, "runs", showRuns))
	mux.Handle("GET /run", serve(s, "run", showRun))
	mux.Handle("GET /partitions", serve(s, "partitions", showPartitions))
	mux.Handle("GET /partition", serve(s, "partition", showPartition))
	mux.Handle("GET /loaders", serve(s, "loaders", showLoaders))
	mux.Handle("GET /letters", serve(s, "letters", showLetters))
	mux.Handle("GET /letter", serve(s, "letter", showLetter))
	mux.Handle("GET /body", serveBody(s))
	mux.Handle("GET /{other}", serve(s, "unknown", func(*request) (struct{}, error) { return struct{}{}, errNoPage }))
	return mux
}
