package list

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/exitvane/exitvane/internal/exit"
)

// field is what a column or a JSON key holds.
type field uint8

const (
	unknownField field = iota
	// The three that may hold the address, the most reliable first.
	hostField
	ipField
	linkField

	portField
	httpPortField
	socksPortField
	userField
	passwordField
	authField
	schemeField
	// kindField may hold a scheme, or a word such as "residential", which is ignored.
	kindField
	// socksHintField holds a SOCKS scheme that was found under an unknown name.
	socksHintField
	countryField
	locationField
	asnField
	egressField
	cohortField
	fieldCount
)

// fieldNames are folded. A name also counts with "proxy" before it.
var fieldNames = [fieldCount]string{
	hostField:      "proxy proxies proxyaddress proxyurl proxystring host entrypoint endpoint gateway hostport ipport hostip iphost",
	ipField:        "ip ipaddress ipaddr ipv4 ipv6 ipadresse adresseip",
	linkField:      "address addr adresse server hostname url uri exit domain",
	portField:      "port ports portnumber portno puerto porta порт 端口",
	httpPortField:  "httpport porthttp httpsport porthttps",
	socksPortField: "socksport portsocks socks5port portsocks5",
	userField:      "user username login userid usr benutzer benutzername usuario utilisateur логин 用户名",
	passwordField:  "password pass passwd pwd pw passwort kennwort contrasena senha motdepasse пароль 密码",
	authField:      "auth credentials userpass userpassword usernamepassword loginpassword",
	schemeField:    "scheme protocol protocols proto protokoll",
	kindField:      "type types typ tipo kind category categories kategorie categoria categorie тип 类型",
	countryField:   "country countrycode countryname countryiso countryisocode isocode iso iso2 cc land pais pays страна 国家",
	locationField:  "location geo geolocation code",
	asnField:       "asn as asnumber asnnumber autonomoussystemnumber",
	egressField:    "egress egressip egressaddress assignedip exitip externalip publicip outgoingip outboundip realip",
	cohortField:    "cohort",
}

var fieldsByName = func() map[string]field {
	byName := map[string]field{}
	for f, names := range fieldNames {
		for name := range strings.FieldsSeq(names) {
			byName[foldName(name)] = field(f)
		}
	}
	return byName
}()

func lookupField(name string) field {
	// "Port (HTTP)" is a name in itself; "Password (optional)" is not.
	short, _, _ := strings.Cut(name, "(")
	name = foldName(name)
	return cmp.Or(fieldsByName[name], fieldsByName[strings.TrimPrefix(name, "proxy")], fieldsByName[foldName(short)])
}

func (f field) isAddress() bool { return f >= hostField && f <= linkField }

// record is a row or a JSON object, by field.
type record [fieldCount]string

// setField keeps the first useful value of a field.
func (r *record) setField(f field, value string) {
	if f != passwordField {
		value = trimPadding(value)
	}
	switch {
	case f == unknownField:
		// Names vary without end, and reading a SOCKS exit as HTTP would be a silent misread.
		if len(value) <= len("socks 5h") && r[socksHintField] == "" && isSOCKS(parseSchemeCell(value)) {
			r[socksHintField] = value
		}
	case r[f] != "", f == kindField && parseSchemeCell(value) == "":
	case f == countryField || f == locationField:
		r[f] = findCountry(value)
	case f == userField || f == passwordField || !isBlank(value):
		r[f] = value
	}
}

// isBlank recognises what exports write for no value. NA is Namibia.
func isBlank(s string) bool {
	return equalsAnyFold(s, "", "-", "–", "n/a", "#n/a", "null", "none", "nan")
}

// inheritFields fills the empty fields from outer.
func (r *record) inheritFields(outer *record) {
	for f, value := range outer {
		r[f] = cmp.Or(r[f], value)
	}
}

func (r *record) hasAddress() bool { return r[hostField]+r[ipField]+r[linkField] != "" }

var errNoHost = errors.New("the host is missing; fill it in")

func (r *record) toEntry() (entry, error) {
	e, err := r.readAddressField()
	if err != nil {
		return entry{}, err
	}
	if e.Scheme == "" && r[schemeField] != "" && parseSchemeCell(r[schemeField]) == "" {
		return entry{}, errors.New("the protocol is unknown; " + schemeHint)
	}
	if err = r.applyFields(&e.candidate); err == nil && e.ambiguity != nil {
		err = r.applyFields(&e.ambiguity.other)
	}
	return e, err
}

// readAddressField reads the most reliable field that holds one.
func (r *record) readAddressField() (entry, error) {
	var first error
	for _, cell := range r[hostField : linkField+1] {
		if cell == "" {
			continue
		}
		e, err := r.readAddressCell(cell)
		// Beside an IP address, a single word is a label such as "proxy-1".
		if err == nil && (e.kind != bareName || !parseAddressCell(r[ipField]).IsValid()) {
			return e, nil
		}
		first = cmp.Or(first, err)
	}
	return entry{}, cmp.Or(first, errNoHost)
}

func (r *record) readAddressCell(cell string) (e entry, err error) {
	var host string
	if e.Scheme, host, err = cutScheme(cell); err != nil {
		return entry{}, err
	}
	if e.Host, e.kind = parseHostCell(strings.TrimSuffix(host, "/")); e.kind == noHost {
		if !strings.Contains(host, ":") {
			return entry{}, errors.New("the host is neither a name nor an IP address; correct it")
		}
		return readAddress(cell)
	}
	if e.kind == bareName && e.Scheme == "" && isLabel(host) {
		return entry{}, errLabel
	}
	port := cmp.Or(r[portField], r[httpPortField])
	if isSOCKS(cmp.Or(e.Scheme, r.findLabelledScheme())) {
		port = cmp.Or(r[socksPortField], port)
	} else if port == "" && r[socksPortField] != "" {
		port, e.Scheme = r[socksPortField], exit.SOCKS5
	}
	if e.Port, e.lastPort = parsePortCell(port); e.Port == 0 {
		return entry{}, fmt.Errorf("%w; expected a number such as 8080", newPortError(port, true))
	}
	return e, nil
}

// findLabelledScheme is the scheme that the fields beside the address give, or "".
func (r *record) findLabelledScheme() exit.Scheme {
	return cmp.Or(parseSchemeCell(r[schemeField]), parseSchemeCell(r[kindField]), parseSchemeCell(r[socksHintField]))
}

// applyFields adds what the other fields say to what the address said.
func (r *record) applyFields(to *candidate) error {
	user, password := r[userField], r[passwordField]
	if user == "" && strings.Contains(r[authField], ":") {
		user, password, _ = strings.Cut(r[authField], ":")
	}
	if to.layout == noCredentials && (!isBlank(user) || !isBlank(trimPadding(password))) {
		if err := to.setCredentials(user, password); err != nil {
			return err
		}
	}
	labelled := r.findLabelledScheme()
	// Exits that do speak TLS are sold with a login, or listen on port 443.
	if labelled == exit.HTTPS && to.User == "" && to.Password == "" && to.Port != 443 {
		labelled = labelledHTTPS
	}
	to.Scheme = cmp.Or(to.Scheme, labelled)
	to.Country = cmp.Or(r[countryField], r[locationField], to.Country)
	to.ASN, to.Cohort, to.Egress = ParseASN(r[asnField]), r[cohortField], parseAddressCell(r[egressField])
	// An IP address beside the entry point is where the traffic comes out.
	if r[hostField] != "" && !to.Egress.IsValid() && parseAddressCell(r[ipField]).String() != to.Host {
		to.Egress = parseAddressCell(r[ipField])
	}
	return nil
}
