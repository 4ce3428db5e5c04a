package main

import (
	"net"
	"net/netip"
	"strings"
	"testing"
)

// Nothing listens here: the addresses are only values.
func TestTheConsoleWarnsWhenItListensBeyondLoopback(t *testing.T) {
	for _, c := range []struct {
		bound, shown string
		warns        bool
	}{
		{"127.0.0.1:9465", "127.0.0.1:9465", false},
		{"[::1]:9465", "[::1]:9465", false},
		{"0.0.0.0:9465", "127.0.0.1:9465", true},
		{"[::]:9465", "127.0.0.1:9465", true},
		{"192.0.2.7:9465", "192.0.2.7:9465", true},
	} {
		var stdout, stderr strings.Builder
		a := &app{out: &console{stdout: &stdout, stderr: &stderr}}
		if err := a.announceUI(*net.TCPAddrFromAddrPort(netip.MustParseAddrPort(c.bound))); err != nil {
			t.Fatal(err)
		}
		if warned := strings.Contains(stderr.String(), "has no login, and anyone who can reach "+c.bound); warned != c.warns {
			t.Errorf("%s: warned is %v, with %q", c.bound, warned, stderr.String())
		}
		if !strings.Contains(stdout.String(), "http://"+c.shown+"/") {
			t.Errorf("%s: printed %q, want %s", c.bound, stdout.String(), c.shown)
		}
	}
}

func TestTheConsoleListensOnLoopbackUnlessTold(t *testing.T) {
	if addr := new(app).uiCommand().Flag("addr").DefValue; !netip.MustParseAddrPort(addr).Addr().IsLoopback() {
		t.Errorf("the default is %s", addr)
	}
}
