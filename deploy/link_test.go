package deploy_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

const megabit = 1_000_000 / 8

var slowLinks = map[string]func(*testing.T, anyClient){
	"many writers":              manyWritersOnASlowLink,
	"a message that takes long": aMessageThatTakesLong,
	"behind a proxy":            aProxyThatHidesASlowLink,
}

func TestTheGoClientOnSlowLinks(t *testing.T) {
	rig.OfSize(t)
	inEach(t, slowLinks, goClient{})
}

func manyWritersOnASlowLink(t *testing.T, c anyClient) {
	wantThePaceOfTheLink(t, c, &slowLink{rate: 8 * megabit}, workload{writers: 32, rows: 4, noise: 90_000}, 1.1)
}

func aMessageThatTakesLong(t *testing.T, c anyClient) {
	wantThePaceOfTheLink(t, c, &slowLink{rate: 4 * megabit}, workload{writers: 1, rows: 1, noise: 6_000_000}, 1.1)
}

// Nothing tells this from a dead server, so the first try is given up.
func aProxyThatHidesASlowLink(t *testing.T, c anyClient) {
	wantThePaceOfTheLink(t, c, &slowLink{rate: 4 * megabit, buffer: 16 << 20}, workload{writers: 1, rows: 1, noise: 4_200_000}, 2.1)
}

// wantThePaceOfTheLink counts the copies of the rows that pass, which a busy machine does not change.
func wantThePaceOfTheLink(t *testing.T, c anyClient, link *slowLink, what workload, copies float64) {
	r := rig.New(t, rig.Options{ServerConfig: "max_payload: 8MB"})
	r.StartWorker()
	rig.Check(t, c.write(t, what, "NATS_URL="+link.start(t, r.Broker.Nodes[0].Addr)))
	noise := float64(what.writers * what.rows * what.noise)
	if passed, text := float64(link.passed.Load()), noise*4/3; passed < noise || passed > copies*text {
		t.Errorf("the link carried the rows %.2f times", passed/text)
	}
}

// slowLink passes on rate bytes a second towards the server, and takes up to buffer bytes ahead of that.
type slowLink struct {
	rate, buffer int
	passed       atomic.Int64
}

func (l *slowLink) start(t *testing.T, target string) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	t.Cleanup(func() { listener.Close() })
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() { l.serve(client.(*net.TCPConn), target) })
		}
	})
	return listener.Addr().String()
}

func (l *slowLink) serve(client *net.TCPConn, target string) {
	const packet = 16 << 10
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil || client.SetReadBuffer(4*packet) != nil {
		return
	}
	packets := make(chan []byte, l.buffer/packet)
	var directions sync.WaitGroup
	defer directions.Wait()
	directions.Go(func() { _, _ = io.Copy(client, server) })
	directions.Go(func() {
		free := time.Now()
		for p := range packets {
			if _, err := server.Write(p); err != nil {
				continue
			}
			l.passed.Add(int64(len(p)))
			// It makes up for a second at most, so that a busy machine does not slow it further.
			free = time.Now().Add(max(time.Until(free), -time.Second) + time.Second*time.Duration(len(p))/time.Duration(l.rate))
			time.Sleep(time.Until(free))
		}
	})
	defer server.Close()
	defer close(packets)
	for {
		p := make([]byte, packet)
		n, err := client.Read(p)
		if err != nil {
			return
		}
		packets <- p[:n]
	}
}
