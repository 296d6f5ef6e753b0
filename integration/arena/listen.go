//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/sim"
)

// firstGatewayPort lies below the ports that the system hands out.
const firstGatewayPort = 10_001

// A poolListing is how the proxy under test is told of a pool.
type poolListing struct {
	// list has a line for each address and port.
	list string
	// gateway is the pool as a directive of the Caddyfile, if it is a gateway.
	gateway string
}

func (f *exitServers) openListeners() (err error) {
	// A dead exit's port is held until the rest have theirs, so that none reuses it.
	var dead []net.Listener
	defer func() {
		for _, listener := range dead {
			listener.Close()
		}
	}()
	if f.cheap, err = f.listenFor(f.world.Cheap, &dead); err != nil {
		return err
	}
	f.paid, err = f.listenFor(f.world.Paid, &dead)
	return err
}

func (f *exitServers) listenFor(pool *sim.Pool, dead *[]net.Listener) (poolListing, error) {
	// A gateway has an address of its own, so that its ports are free though other arenas run.
	gateway := fmt.Sprintf("127.19.%d.%d", rand.IntN(256), 1+rand.IntN(250))
	var list strings.Builder
	for i, e := range pool.Exits {
		addr := e.Host.String() + ":0"
		if pool.Gateway != sim.Listed {
			addr = gateway + ":" + strconv.Itoa(firstGatewayPort+i)
		}
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			return poolListing{}, err
		}
		fmt.Fprintf(&list, "http://%s\n", listener.Addr())
		if pool.SharesPort() {
			go runServer(f.newGateway(pool), listener)
			break
		}
		if e.Fault == sim.Dead {
			*dead = append(*dead, listener)
			continue
		}
		go runServer(f.newServer(func(w http.ResponseWriter, r *http.Request) { f.handleProxyRequest(w, r, e) }), listener)
	}
	return poolListing{list.String(), f.formatDirective(pool, gateway)}, nil
}

func (f *exitServers) newGateway(pool *sim.Pool) *http.Server {
	return f.newServer(func(w http.ResponseWriter, r *http.Request) {
		if pool.Gateway == sim.Rotating {
			w.Header().Set("Connection", "close") // The address belongs to the connection.
		}
		// The login stands for the id in it.
		f.handleProxyRequest(w, r, pool.ChooseExit(r.Header.Get("Proxy-Authorization"), f.clock.getSeconds()))
	})
}

func (f *exitServers) formatDirective(pool *sim.Pool, host string) string {
	plan, addr := f.world.Exits, host+":"+strconv.Itoa(firstGatewayPort)
	var options string
	if plan.Identities > 0 && pool.Gateway != sim.Rotating {
		options = fmt.Sprintf("identities %d\n", plan.Identities)
	}
	switch pool.Gateway {
	case sim.Listed:
		return ""
	case sim.Sticky:
		addr = "id-{id}:x@" + addr
		if plan.Lifetime > 0 {
			options += fmt.Sprintf("lifetime %s\n", sim.Duration(plan.Lifetime))
		}
	case sim.Ports:
		addr += "-" + strconv.Itoa(firstGatewayPort+len(pool.Exits)-1)
	case sim.Rotating:
		options = "rotating\n"
	}
	return fmt.Sprintf("gateway http://%s {\n%s}\n", addr, options)
}
