/* The board's end of a connection. It describes the board, keeps files in the current folder, and
 * starts the servers of models and carries their messages. It ends, and they with it, once the
 * link closes or falls silent. It is no part of a bundle. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "machine.h"
#include "messages.h"

enum { MOST_PROGRAMS = 256, MOST_WORDS = 32, WAIT_MS = 2000, PIPE_BYTES = 1 << 20 };

typedef struct {
    bool is_taken; /* Until the PC stops it, even if it has ended. */
    pid_t pid;     /* 0 once it has ended. */
    int requests, replies, errors;
    char last_words[1024];
} program;

static program programs[MOST_PROGRAMS];
static char piece[1 << 15], partial[32];

static _Noreturn void finish(int cause) {
    unlink(partial);
    _exit(cause ? BAD_INPUT : PASSED);
}

/* Takes at most a piece. */
static void from_link(void *bytes, size_t size) {
    alarm(GE_SILENT_SECONDS);
    if (!read_exactly(STDIN_FILENO, bytes, size)) finish(0);
    alarm(0);
}

static void to_link(const void *bytes, size_t size) {
    for (size_t done = 0; done < size; done += sizeof piece) {
        alarm(GE_SILENT_SECONDS);
        size_t count = GE_MIN(size - done, sizeof piece);
        if (!write_exactly(STDOUT_FILENO, (const char *)bytes + done, count)) finish(0);
    }
    alarm(0);
}

static void reply(int kind, int number, const void *bytes, size_t size) {
    to_link(&(header){kind, number, size}, sizeof(header));
    to_link(bytes, size);
}

static void reply_outcome(int error) {
    const char *cause = error ? strerror(error) : "";
    reply(error ? REFUSED : DONE, 0, cause, strlen(cause));
}

static void reply_draft(draft *text) {
    fclose(text->stream);
    reply(DONE, 0, text->content, text->size);
    free(text->content);
}

/* Passes bytes on from the link. It takes them all even after an error, which it returns. */
static int forward(int descriptor, size_t size) {
    int error = descriptor < 0 ? errno : 0;
    for (size_t count; (count = GE_MIN(size, sizeof piece)); size -= count) {
        from_link(piece, count);
        if (!error && !write_exactly(descriptor, piece, count)) error = errno;
    }
    return error;
}

/* A line about a core's data cache, which is empty where the kernel does not know. */
static const char *about_cache(char *line, int core, int level, const char *name) {
#define READ(name) ge_read_line(line, GE_CPU_FOLDER "/cache/index%d/%s", core, index, name)
    for (int index = 0; index < 8; index++)
        if (atoi(READ("level")) == level && strcmp(READ("type"), "Instruction")) return READ(name);
    return "";
}

static void json_caches(int core) {
    char line[GE_LINE_BYTES];
    json_number("l1_bytes", 1024 * atol(about_cache(line, core, 1, "size")));
    json_number("l2_bytes", 1024 * atol(about_cache(line, core, 2, "size")));
    int sharers = 0;
    for (const char *digit = about_cache(line, core, 2, "shared_cpu_map"); *digit; digit++)
        sharers += __builtin_popcountl(strtoul((char[]){*digit, 0}, NULL, 16));
    json_number("l2_cores", sharers);
}

static void json_processor(const ge_cores *cores) {
    json_number("threads", ge_within_quota(cores->big_count));
    json_open("cores", '[');
    for (const ge_core *core = cores->each; core < cores->each + cores->count; core++) {
        json_open(NULL, '{');
        json_number("index", core->index);
        json_text("model", core->model);
        json_number("max_khz", core->max_khz);
        json_truth("big", core->big);
        json_caches(core->index);
        json_close('}');
    }
    json_close(']');
    json_open("features", '[');
    for (size_t i = 0; ge_feature_name(i); i++)
        if (ge_has_feature(ge_feature_name(i))) json_text(NULL, ge_feature_name(i));
    json_close(']');
}

/* What tells this board from another that later has its address. */
static void json_identity(void) {
    char line[GE_LINE_BYTES];
    struct utsname system = {0};
    uname(&system);
    json_open("identity", '[');
    json_text(NULL, system.nodename);
    json_text(NULL, system.release);
    json_text(NULL, ge_read_line(line, GE_ROOT "/etc/machine-id"));
    json_text(NULL, ge_read_line(line, GE_ROOT "/proc/device-tree/serial-number"));
    json_close(']');
}

static void describe(void) {
    machine *found = look_at_machine();
    json_start();
    json_machine(found, NULL);
    json_processor(&found->cores);
    json_identity();
    json_text("folder", getcwd(piece, sizeof piece));
    reply_draft(json_finish());
    free(found);
}

static void list(void) {
    DIR *folder = opendir(".");
    if (!folder) return reply_outcome(errno);
    draft lines;
    struct stat file;
    start_draft(&lines);
    for (struct dirent *entry; (entry = readdir(folder));)
        if (!lstat(entry->d_name, &file) && S_ISREG(file.st_mode))
            fprintf(lines.stream, "%ld %ld %s%c", (long)(time(NULL) - file.st_mtime),
                    (long)file.st_size, entry->d_name, 0);
    closedir(folder);
    reply_draft(&lines);
}

/* A file gets its name only once it is whole. */
static void store(const header *request) {
    char name[256] = "";
    from_link(name, (uint8_t)request->program);
    int file = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0700);
    int error = forward(file, request->size - strlen(name));
    if (file >= 0 && close(file) && !error) error = errno;
    if (!error && rename(partial, name)) error = errno;
    unlink(partial);
    reply_outcome(error);
}

static void checksum(const char *name) {
    int file = open(name, O_RDONLY | O_CLOEXEC);
    off_t size = lseek(file, 0, SEEK_END);
    void *content = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    uint64_t sum = content == MAP_FAILED ? 0 : ge_checksum(content, size, 0);
    if (content != MAP_FAILED) munmap(content, size);
    close(file);
    reply(DONE, 0, &sum, sizeof sum);
}

static void remove_files(const char *names, const char *end) {
    int error = 0;
    for (; names < end; names += strlen(names) + 1)
        if (unlink(names) && errno != ENOENT) error = errno;
    reply_outcome(error);
}

/* Takes settings of the environment, and then the command. It exits as a shell would. */
static _Noreturn void become(char *words, const char *end) {
    char *command[MOST_WORDS + 1] = {0};
    for (int count = 0; words < end && count < MOST_WORDS; words += strlen(words) + 1) {
        if (!count && strchr(words, '=')) putenv(words);
        else command[count++] = words;
    }
    execv(command[0], command);
    int error = errno;
    fputs(strerror(error), stderr);
    _exit(error == ENOENT ? 127 : 126);
}

static void start(char *words, const char *end) {
    program *new = programs;
    while (new->is_taken)
        if (++new == programs + MOST_PROGRAMS) return reply_outcome(EMFILE);
    int pipes[3][2];
    for (int i = 0; i < 3; i++)
        if (pipe2(pipes[i], O_CLOEXEC)) return reply_outcome(errno);
    fcntl(pipes[1][0], F_SETPIPE_SZ, PIPE_BYTES); /* So that a slow link holds up no run. */
    pid_t pid = fork();
    if (pid < 0) return reply_outcome(errno);
    if (!pid) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (int i = 0; i < 3; i++) dup2(pipes[i][i > 0], i);
        become(words, end);
    }
    for (int i = 0; i < 3; i++) close(pipes[i][i > 0]);
    *new = (program){true, pid, pipes[0][1], pipes[1][0], pipes[2][0], ""};
    fcntl(new->errors, F_SETFL, O_NONBLOCK);
    /* Among the words are its files, which now count as the last used. */
    for (; words < end; words += strlen(words) + 1)
        if (!strchr(words, '/')) utimensat(AT_FDCWD, words, NULL, 0);
    reply(DONE, new - programs, NULL, 0);
}

/* Keeps the end of what the program or its driver has printed. */
static void hear_errors(program *one) {
    char *kept = one->last_words;
    size_t half = sizeof one->last_words / 2;
    for (ssize_t count; (count = read(one->errors, piece, half - 1)) > 0;) {
        if (strlen(kept) >= half) memmove(kept, kept + strlen(kept) - half, half + 1);
        strncat(kept, piece, count);
    }
}

/* Returns the status that a shell would give. A hung driver can outlast even a kill. */
static int stop(program *one) {
    int status = SIGKILL;
    if (!one->pid) return 0;
    kill(one->pid, SIGKILL);
    for (int ms = 0; ms < WAIT_MS && !waitpid(one->pid, &status, WNOHANG); ms++) usleep(1000);
    hear_errors(one);
    close(one->requests), close(one->replies), close(one->errors);
    one->pid = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Passes one message to the link. False if the program ended before it had written all. */
static bool relay(program *one) {
    header message;
    if (!read_exactly(one->replies, &message, sizeof message)) return false;
    char *content = malloc(message.size + 1);
    bool is_whole = content && read_exactly(one->replies, content, message.size);
    if (is_whole) reply(message.kind, 0, content, message.size);
    free(content);
    return is_whole;
}

static void ask(program *one, size_t size) {
    forward(one->pid ? one->requests : -1, size);
    if (!one->pid) return reply_outcome(ESRCH);
    struct pollfd watched[] = {{one->replies, POLLIN, 0}, {one->errors, POLLIN, 0}};
    int64_t deadline = ge_now_ns() + WAIT_MS * INT64_C(1000000);
    while (!watched[0].revents) {
        if (ge_now_ns() >= deadline) return reply(WAITING, 0, NULL, 0);
        poll(watched, GE_COUNT(watched), WAIT_MS);
        hear_errors(one);
    }
    if (relay(one)) return;
    int status = stop(one);
    reply(ENDED, status, one->last_words, strlen(one->last_words));
}

static void answer(const header *request) {
    program *one = &programs[request->program % MOST_PROGRAMS];
    if (request->kind == STORE) return store(request);
    if (request->kind == ASK) return ask(one, request->size);
    char *words = allocate(request->size), *end = words + request->size;
    from_link(words, request->size);
    switch (request->kind) {
    case DESCRIBE: describe(); break;
    case LIST: list(); break;
    case CHECKSUM: checksum(words); break;
    case REMOVE: remove_files(words, end); break;
    case START: start(words, end); break;
    case STOP:
        reply(DONE, stop(one), NULL, 0);
        one->is_taken = false;
        break;
    case BEAT: reply_outcome(0); break;
    default: finish(1);
    }
    free(words);
}

int main(void) {
    struct termios terminal; /* An old adbd gives one, which would echo and change bytes. */
    if (!tcgetattr(STDIN_FILENO, &terminal)) {
        cfmakeraw(&terminal);
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal);
    }
    snprintf(partial, sizeof partial, "partial-%d", getpid());
    signal(SIGALRM, finish), signal(SIGHUP, finish), signal(SIGTERM, finish);
    signal(SIGPIPE, SIG_IGN), signal(SIGXFSZ, SIG_IGN);
    to_link("@ready\n", 7);
    for (header request;; answer(&request)) from_link(&request, sizeof request);
}
