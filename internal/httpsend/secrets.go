package httpsend

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/google/uuid"
)

// Secrets are the values of a target that no answer may repeat. The zero value has none.
type Secrets struct{ list []secret }

// A secret's name says where in the target it is, so it outlasts a change of the value.
type secret struct {
	name, value string
	// onlyInErrors is for what may be honest data, which an output must keep.
	onlyInErrors bool
	// guessed is for what only looks random. An answer that calls it an id is believed.
	guessed bool
}

var (
	// credentialName is for the names of variables, headers and query parameters.
	credentialName = regexp.MustCompile(`(?i)(key|token|secret|password|passwd|credential|authorization|signature|cookie|hook)s?($|[^a-z])|(^|[^a-z])(sig|sas|pwd|pass|auth)($|[^a-z])`)
	publicName     = regexp.MustCompile(`(?i)(^|[-_])(id|user|username|email|name|type|version)$|(partition|routing|idempotency|project).?key`)
	sessionName    = regexp.MustCompile(`(?i)sess|sid$|[xc]srf|sso|jwt|auth`)

	tokenCharacters = regexp.MustCompile(`[\w-]+`)
	digitThenLetter = regexp.MustCompile(`\d[A-Za-z]`)
	longWord        = regexp.MustCompile(`[A-Za-z0-9]{20,}`)
	camelCase       = regexp.MustCompile(`^[A-Z]{0,4}[a-z]{2,15}([A-Z]{1,4}[a-z]{1,15})*([A-Z]{0,4}\d*)$`)
)

// shortestRandom is the least length at which a token can be told from a name.
const shortestRandom = 12

func namesCredential(name string) bool {
	return credentialName.MatchString(name) && !publicName.MatchString(name)
}

// randomParts returns the parts of text that a machine made up, and that are no words, versions or dates.
// A GUID is far more often a tenant's or a record's id than a secret, so it counts only if asked for.
func randomParts(text string, guids bool) (parts []string) {
	for _, part := range tokenCharacters.FindAllString(text, -1) {
		word := longWord.FindString(part)
		random := len(part) >= shortestRandom && len(digitThenLetter.FindAllString(part, 2)) == 2 || word != "" && !camelCase.MatchString(word)
		if strings.Contains(part, "-") && uuid.Validate(part) == nil {
			random = guids
		}
		if random {
			parts = append(parts, part)
		}
	}
	return parts
}

// isSecret judges a variable by its name and, if that does not tell, by its value.
func isSecret(name, value string) bool {
	return namesCredential(name) || !publicName.MatchString(name) && randomParts(value, false) != nil
}

// Add notes a value that is known to be secret.
func (s *Secrets) Add(name, value string) { s.list = append(s.list, secret{name: name, value: value}) }

func (s *Secrets) addGuessedUnless(known bool, name, value string) {
	s.list = append(s.list, secret{name: name, value: value, guessed: !known})
}

func (s *Secrets) addToErrors(value string) {
	s.list = append(s.list, secret{value: value, onlyInErrors: true})
}

// Password notes basic credentials, and returns their Authorization header.
func (s *Secrets) Password(name, username, password string) string {
	pair := username + ":" + password
	header := "Basic " + base64.StdEncoding.EncodeToString([]byte(pair))
	s.Credential(name, header, nil)
	s.Add(name+".pair", pair)
	s.Add(name+".password", password)
	// Some services take an API key as the user's name.
	if password == "" || randomParts(username, false) != nil {
		s.Add(name+".username", username)
	}
	return header
}

// Credential notes a header that authenticates. variables are those that it was made from.
func (s *Secrets) Credential(header, value string, variables map[string]string) {
	if !publicName.MatchString(header) {
		s.Add(header, value)
		s.Add(header+".last", value[strings.LastIndexByte(value, ' ')+1:])
	}
	s.addVariables(variables, !publicName.MatchString(header))
}

// cookie notes a cookie's value. One that neither has a session's name nor looks random may be data, as sap-client=100 is.
func (s *Secrets) cookie(c *http.Cookie) {
	named := sessionName.MatchString(c.Name) || namesCredential(c.Name)
	if !named && randomParts(c.Value, false) == nil {
		s.addToErrors(c.Value)
		return
	}
	s.addGuessedUnless(named, "cookie."+c.Name, c.Value)
	if plain, err := url.PathUnescape(c.Value); err == nil && plain != c.Value {
		s.addGuessedUnless(named, "cookie."+c.Name+".plain", plain)
	}
}

// InHeader notes what is secret in any other header.
func (s *Secrets) InHeader(header, value string, variables map[string]string) {
	if namesCredential(header) {
		s.Credential(header, value, variables)
	} else if !publicName.MatchString(header) {
		s.addVariables(variables, false)
	}
	for _, value := range variables {
		s.addToErrors(value)
	}
}

func (s *Secrets) addVariables(variables map[string]string, inCredential bool) {
	for name, value := range variables {
		if isSecret(name, value) {
			s.addGuessedUnless(inCredential || namesCredential(name), "$"+name, value)
		}
	}
}

// InURL notes what is secret in the path and query of u, which was made from variables.
func (s *Secrets) InURL(u *url.URL, variables map[string]string) {
	var fromVariables strings.Builder
	for name, value := range variables {
		if !publicName.MatchString(name) && !strings.Contains(u.Scheme+"://"+u.Host+"/", value) {
			s.inPath(u, name, value)
			fromVariables.WriteString(value + " ")
		}
	}
	// url.Values would read the + of a base64 signature as a space.
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		name, written, _ := strings.Cut(pair, "=")
		value, _ := url.PathUnescape(written)                                                     // One that is not valid is known as written.
		named, random := namesCredential(name) || name == "code", randomParts(value, true) != nil // code is Azure Functions' key
		if named && random || strings.Contains(fromVariables.String(), written) && (named || isSecret(name, value)) {
			s.addGuessedUnless(named, "query."+name, written)
			s.addGuessedUnless(named, "query."+name+".plain", value)
		} else if !publicName.MatchString(name) {
			s.addToErrors(value)
		}
	}
}

// inPath notes what a variable has put in a path. A webhook's whole path is its credential.
func (s *Secrets) inPath(u *url.URL, name, value string) {
	path := strings.TrimSuffix(u.EscapedPath(), "/")
	if namesCredential(name) && !strings.Contains(value, u.Host) {
		s.Add("$"+name, strings.Trim(value, "/?"))
	}
	webhook := namesCredential(name) || strings.Contains(u.Host+path, "hook")
	switch {
	case len(path) < shortestRandom || !strings.Contains(value, path):
	case webhook:
		s.Add("path", path)
	default:
		s.addToErrors(path)
	}
	for i, part := range randomParts(path, webhook) {
		if strings.Contains(value, part) {
			s.addGuessedUnless(webhook, fmt.Sprintf("$%s.%d", name, i), part)
		}
	}
}
