package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/webui"
)

const defaultUIAddr = "127.0.0.1:9465"

type uiOptions struct {
	addr string
	urls []string
}

func (a *app) uiCommand() *cobra.Command {
	var opts uiOptions
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve a read-only console for a browser",
		Long: `Serve a console of pipelines, runs, partitions, workers, loaders and dead letters
until Ctrl-C. It changes nothing, and needs only an operator's credentials.

It shows customers' rows and has no login. To share it, put it behind a proxy that
has one, and give the proxy's address as --url.`,
		Example: "  sinkworker ui\n  sinkworker ui --addr 127.0.0.1:8080 --url https://ops.example.com/sinkworker/",
		Args:    cobra.NoArgs,
		RunE:    a.action(func(ctx context.Context, _ []string) error { return a.ui(ctx, opts) }),
	}
	cmd.Flags().StringVar(&opts.addr, "addr", defaultUIAddr, "listen on `HOST:PORT`")
	cmd.Flags().StringArrayVar(&opts.urls, "url", nil, "also answer at this `URL`, as a browser has it; may be repeated")
	return cmd
}

func (a *app) ui(ctx context.Context, opts uiOptions) error {
	names, err := opts.names()
	if err != nil {
		return err
	}
	s, err := a.openSink(ctx)
	if err != nil {
		return err
	}
	b, err := a.connectToAsk()
	if errors.Is(err, broker.ErrUnreachable) {
		a.out.note("Could not check %s: %v. The console goes on trying.", query.TheBroker, err)
		b, err = a.connect(broker.PrivateInbox, nats.RetryOnFailedConnect(true))
	}
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", opts.addr)
	if err != nil {
		return fmt.Errorf("%w; choose another --addr", err)
	}
	return a.serveUI(ctx, listener, query.System{Broker: b, Sink: s}, names)
}

// serveUI says where the console is, and serves it until ctx ends.
func (a *app) serveUI(ctx context.Context, listener net.Listener, system query.System, names webui.Names) error {
	defer listener.Close()
	if err := a.announceUI(*listener.Addr().(*net.TCPAddr)); err != nil {
		return err
	}
	return webui.Serve(ctx, listener, system, names)
}

// announceUI goes by the address that was bound, since a name in --addr may stand for any.
func (a *app) announceUI(addr net.TCPAddr) error {
	if !addr.IP.IsLoopback() {
		a.out.note("Warning: the console shows customers' rows and has no login, and anyone who can reach %s can read it.", &addr)
	}
	if addr.IP.IsUnspecified() {
		addr.IP = net.IPv4(127, 0, 0, 1)
	}
	return a.out.line("The console is at http://%s/ until Ctrl-C.", &addr)
}

func (opts uiOptions) names() (names webui.Names, err error) {
	host, _, err := net.SplitHostPort(opts.addr)
	if err != nil {
		return names, misuse("--addr is %q; give a host and a port, such as %s", opts.addr, defaultUIAddr)
	}
	if host != "" {
		names.Hosts = []string{host}
	}
	for _, text := range opts.urls {
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			return names, misuse("--url is %q; give the address as a browser has it, such as https://ops.example.com/sinkworker/", text)
		}
		names.Hosts = append(names.Hosts, u.Hostname())
		if prefix := strings.TrimRight(u.Path, "/"); prefix != "" {
			names.Prefixes = append(names.Prefixes, prefix)
		}
	}
	return names, nil
}
