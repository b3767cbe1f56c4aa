#include "tools/bench/shell_words.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void command_add(struct shell_words *command, const char *format, ...)
{
    char *word = command->text + command->used_bytes;
    size_t room = sizeof(command->text) - command->used_bytes;
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(word, room, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= room || command->count == COMMAND_WORDS_MAX) {
        command->overflowed = true;
        return;
    }
    command->argv[command->count++] = word;
    command->used_bytes += (size_t)length + 1;
}

void command_add_words(struct shell_words *command, const char *words)
{
    while (*words) {
        size_t length = strcspn(words, " ");

        command_add(command, "%.*s", (int)length, words);
        words += length + (words[length] == ' ');
    }
}
