package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/h1"
)

// appID is the name of exitvane's app and logger in a Caddy config.
const appID = "exitvane"

// standaloneServer is one proxy that a command runs without a config file, with
// SOCKS5 and the dashboard on the same port.
type standaloneServer struct {
	// listen and admin are the flags' values. Port 0 takes a free port, as does a busy admin address.
	listen, admin string
	// logLevel is the minimum level of exitvane's own log lines, such as "INFO".
	logLevel string
	app      config.App
	handler  config.Handler

	// start sets these. boundAdmin is empty if the admin endpoint is off.
	bound      *net.TCPAddr
	boundAdmin string
}

func (s *standaloneServer) addAddressFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.listen, "listen", "127.0.0.1:8080", "Address of the proxy and its dashboard")
	cmd.Flags().StringVar(&s.admin, "admin", caddy.DefaultAdminListen, "Address of the admin API, or off")
}

// startServer returns once the proxy is serving. caddy.Stop ends it.
func (s *standaloneServer) startServer(stderr io.Writer) (err error) {
	if s.bound, err = reserveAddress(s.listen); err != nil {
		return fmt.Errorf("cannot listen on %s: %w; choose another address with --listen", s.listen, err)
	}
	if s.boundAdmin, err = reserveAdminAddress(s.admin, s.bound, stderr); err != nil {
		return err
	}
	if err := caddy.Run(s.buildConfig()); err != nil {
		return caddyshim.TrimProvisionPrefix(err)
	}
	return nil
}

// getLocalAddress returns where a client on this machine reaches the proxy.
func (s *standaloneServer) getLocalAddress() string {
	if s.bound.IP.IsUnspecified() {
		return fmt.Sprint("127.0.0.1:", s.bound.Port)
	}
	return s.bound.String()
}

// excludesLoopback reports whether only other machines, or this one by an external address, can connect.
func (s *standaloneServer) excludesLoopback() bool {
	addr, err := net.ResolveTCPAddr("tcp", s.listen)
	return err == nil && addr.IP != nil && !addr.IP.IsLoopback() && !addr.IP.IsUnspecified()
}

// reserveAddress checks that a TCP address can be listened on, and returns it as
// bound, which resolves a port of 0. A port alone means loopback. Caddy would
// not notice another Caddy on the port: the two would share its connections.
func reserveAddress(address string) (*net.TCPAddr, error) {
	if _, err := strconv.Atoi(address); err == nil {
		address = "127.0.0.1:" + address
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, errors.New("expected HOST:PORT, such as 127.0.0.1:8080")
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return l.Addr().(*net.TCPAddr), l.Close()
}

func reserveAdminAddress(requested string, proxy *net.TCPAddr, stderr io.Writer) (string, error) {
	if requested == "off" {
		return "", nil
	}
	address, err := caddy.ParseNetworkAddress(requested)
	switch {
	case err == nil && address.IsUnixNetwork():
		return requested, nil
	case err != nil || !strings.Contains(requested, ":"):
		return "", fmt.Errorf("--admin %s: expected HOST:PORT, or off", requested)
	}
	hostPort := address.JoinHostPort(0)
	bound, err := reserveAddress(hostPort)
	if err == nil && bound.Port != proxy.Port {
		return net.JoinHostPort(address.Host, fmt.Sprint(bound.Port)), nil
	}
	if bound, err = reserveAddress("127.0.0.1:0"); err != nil {
		return "", err
	}
	fmt.Fprintf(stderr, "The admin address %s is not free, so the admin API is at %s.\n", hostPort, bound)
	return bound.String(), nil
}

func (s *standaloneServer) buildConfig() *caddy.Config {
	encodeHandler := func(name string, h any) json.RawMessage {
		return caddyconfig.JSONModuleObject(h, "handler", name, nil)
	}
	listen := s.bound.String()
	if s.bound.IP.IsUnspecified() {
		// Go reports 0.0.0.0 as [::], which a machine without IPv6 cannot bind.
		listen = fmt.Sprintf(":%d", s.bound.Port)
	}
	server := &caddyhttp.Server{
		Listen:              []string{listen},
		MaxHeaderBytes:      h1.MaxHeadSize,
		Protocols:           []string{"h1", "h2c"},
		AutoHTTPS:           &caddyhttp.AutoHTTPSConfig{Disabled: true},
		ListenerWrappersRaw: []json.RawMessage{caddyconfig.JSONModuleObject(struct{}{}, "wrapper", "exitvane_socks", nil)},
		Routes: caddyhttp.RouteList{{HandlersRaw: []json.RawMessage{
			encodeHandler("exitvane", s.handler),
			encodeHandler("exitvane_dashboard", struct{}{}),
			encodeHandler("static_response", caddyhttp.StaticResponse{
				StatusCode: "404", Body: "This is a forward proxy: set it as your client's proxy. Its dashboard is at /exitvane/.\n",
			}),
		}}},
	}
	return &caddy.Config{
		// The autosaved config belongs to the user's own Caddy, for `caddy run --resume`.
		Admin:   &caddy.AdminConfig{Disabled: s.boundAdmin == "", Listen: s.boundAdmin, Config: &caddy.ConfigSettings{Persist: new(false)}},
		Logging: newQuietLogging(s.logLevel),
		AppsRaw: caddy.ModuleMap{
			appID: caddyconfig.JSON(s.app, nil),
			"http": caddyconfig.JSON(&caddyhttp.App{
				GracePeriod: caddy.Duration(caddyshim.DefaultGracePeriod),
				Servers:     map[string]*caddyhttp.Server{"proxy": server},
			}, nil),
		},
	}
}

// newQuietLogging keeps exitvane's own lines from a level up, and only the errors of the rest of Caddy.
func newQuietLogging(level string) *caddy.Logging {
	return &caddy.Logging{Logs: map[string]*caddy.CustomLog{
		caddy.DefaultLoggerName: {BaseLog: caddy.BaseLog{Level: "ERROR"}, Exclude: []string{appID}},
		appID:                   {BaseLog: caddy.BaseLog{Level: level}, Include: []string{appID}},
	}}
}
