package cluster

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/store/codec"
)

// Address is how to reach a Valkey or Redis server.
type Address struct {
	scheme, hostPort string
	user, password   string
	database         int
	// The PEM files are read at each connect, so that renewed ones are picked up.
	ca, cert, key string
}

// URLForm shows how a server is named.
const URLForm = "valkey://[user:password@]host[:port][/database]"

// ParseAddress reads a server's URL. Its errors never repeat a password.
func ParseAddress(value string) (Address, error) {
	// An unescaped / ? or # ends the host early, and the rest of the password
	// would then be quoted as a port, a path or an option.
	u, err := url.Parse(value)
	if err != nil || strings.Contains(u.Path+u.RawQuery, "@") || strings.Contains(value, "#") {
		return Address{}, errors.New("it cannot be read; check the port, and percent-encode any / ? # % or space in the password")
	}
	if !slices.Contains([]string{"valkey", "valkeys", "redis", "rediss"}, u.Scheme) {
		return Address{}, fmt.Errorf("scheme %q is unknown; expected valkey or redis, or valkeys or rediss for TLS", u.Scheme)
	}
	if u.Hostname() == "" {
		return Address{}, errors.New("it names no host; expected " + URLForm)
	}
	port := cmp.Or(u.Port(), "6379")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return Address{}, errors.New("the port is not between 1 and 65535")
	}
	a := Address{scheme: u.Scheme, hostPort: net.JoinHostPort(u.Hostname(), port), user: u.User.Username()}
	var hasPassword bool
	if a.password, hasPassword = u.User.Password(); !hasPassword && a.user != "" {
		// redis-cli, too, takes a lone name before the @ for the password.
		a.user, a.password = "", a.user
	}
	database, err := strconv.ParseUint(cmp.Or(strings.Trim(u.Path, "/"), "0"), 10, 31)
	if err != nil {
		return Address{}, fmt.Errorf("database %q is not a number from 0 up", strings.Trim(u.Path, "/"))
	}
	a.database = int(database)
	return a, a.setOptions(u.RawQuery)
}

func (a *Address) setOptions(query string) error {
	options, err := url.ParseQuery(query)
	if err != nil {
		return errors.New("the options after ? cannot be read; expected name=value, joined by &")
	}
	files := map[string]*string{"ca": &a.ca, "cert": &a.cert, "key": &a.key}
	for name := range options {
		file, known := files[name]
		switch {
		case !known:
			return fmt.Errorf("option %q is unknown; expected ca, cert or key", name)
		case !a.usesTLS():
			return fmt.Errorf("option %s needs TLS; use %ss://", name, a.scheme)
		case options.Get(name) == "":
			return fmt.Errorf("option %s names no file", name)
		}
		*file = options.Get(name)
	}
	if (a.cert == "") != (a.key == "") {
		return errors.New("options cert and key go together")
	}
	return nil
}

func (a Address) usesTLS() bool { return a.scheme == "valkeys" || a.scheme == "rediss" }

// String leaves out the user and the password.
func (a Address) String() string { return fmt.Sprintf("%s://%s/%d", a.scheme, a.hostPort, a.database) }

func (a Address) loadTLSConfig() (*tls.Config, error) {
	if !a.usesTLS() {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	config.ServerName, _, _ = net.SplitHostPort(a.hostPort)
	if a.ca != "" {
		pem, err := os.ReadFile(a.ca)
		if err != nil {
			return nil, fmt.Errorf("option ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("option ca: %s holds no PEM certificate", a.ca)
		}
	}
	if a.cert != "" {
		pair, err := tls.LoadX509KeyPair(a.cert, a.key)
		if err != nil {
			return nil, fmt.Errorf("options cert and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// describeError rewrites a server error for an operator.
func (a Address) describeError(err error) error {
	text := err.Error()
	if _, number, newer := strings.Cut(text, "NEWERFORMAT "); newer {
		version, _ := strconv.Atoi(number)
		return codec.NewVersionError(version)
	}
	// A server repeats the arguments of a command that it does not know.
	if a.password != "" && strings.Contains(text, "unknown command") {
		text = strings.ReplaceAll(text, a.password, "***")
	}
	if strings.Contains(text, "NOAUTH") || strings.Contains(text, "WRONGPASS") {
		return fmt.Errorf("%s refuses the user or password in the state URL: %s", a, text)
	}
	return fmt.Errorf("%s cannot be used: %s", a, text)
}
