package handover

import (
	"errors"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestConnectionsGoOnlyToTheCurrentGeneration(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	socket := NewSocket(l)
	defer socket.Close()
	servedBy, released := make(chan string), 0
	serve := func(name string) *Generation {
		generation := socket.NewGeneration(func() error { released++; return nil })
		go func() {
			for conn, err := generation.Accept(); err == nil; conn, err = generation.Accept() {
				conn.Close()
				servedBy <- name
			}
		}()
		return generation
	}
	expect := func(expected string, meanwhile func()) {
		t.Helper()
		conn, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		meanwhile()
		if got := <-servedBy; got != expected {
			t.Errorf("%s got the connection, expected %s", got, expected)
		}
	}
	old, refused, next := serve("old"), serve("refused"), serve("next")
	defer next.Close()
	expect("old", old.Begin)
	refused.Close()
	expect("old", func() {})
	next.Begin()
	for range 20 {
		expect("next", func() {})
	}
	old.Close()
	old.Close()
	expect("next", func() {})
	if _, err := old.Accept(); !errors.Is(err, net.ErrClosed) || released != 2 {
		t.Errorf("a closed generation gave %v, and %d were released", err, released)
	}
}

func TestWaitUntilIdleWaitsForAFirstRequestButNotForever(t *testing.T) {
	for _, c := range []struct{ requestAfter, least, most time.Duration }{
		{time.Second + time.Millisecond, time.Second + idleInterval, time.Second + 2*idleInterval},
		{time.Hour, maxDrainTime, maxDrainTime + idleInterval},
	} {
		synctest.Test(t, func(t *testing.T) {
			var clients Clients
			conn, began := new(net.TCPConn), time.Now()
			clients.ObserveConnState(conn, http.StateNew)
			defer time.AfterFunc(c.requestAfter, func() { clients.ObserveConnState(conn, http.StateActive) }).Stop()
			clients.WaitUntilIdle()
			if took := time.Since(began); took < c.least || took > c.most || !clients.IsDraining() {
				t.Errorf("with a request after %s, it took %s", c.requestAfter, took)
			}
		})
	}
}
