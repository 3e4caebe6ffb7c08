"""Resolve a mail folder's name to its role: learn its mail as ham or as spam, or skip it."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping

from fastnb.errors import MailboxError, join_truncated
from fastnb.inputs.file_types import COMPRESSED_SUFFIXES
from fastnb.results import Role

type MailFolderName = tuple[str, ...]  # the components of its path, outermost first

# In order of increasing priority, for a message with several Gmail labels.
ROLES: tuple[Role, ...] = ("ham", "spam", "skip")
# What a file or directory name may have after the mail folder's name.
_FILE_SUFFIXES = (*COMPRESSED_SUFFIXES, ".sbd", ".mbox", ".imapmbox", ".mbx", ".directory")
# Thunderbird stores news feeds as an account.
_FEEDS_PATH = re.compile(r"(?:^|/)Mail/Feeds(?:-\d+)?$")

# The names of special mail folders and labels in mail clients and providers, separated by commas
# and newlines. Matching ignores case, accents, spaces and punctuation.
JUNK_NAMES = """
    junk, junk mail, junk e-mail, spam, spam mail, bulk, bulk mail, spambox, caughtspam
    spamverdacht, unerwünscht, courrier indésirable, courriers indésirables, indésirables
    indésirable, éléments indésirables, pourriel, pourriels, correo no deseado, no deseado
    correo basura, correo electrónico no deseado, correu brossa, posta indesiderata, indesiderata
    indesiderato, lixo eletrônico, lixo electrónico, e-mail de lixo, correio não solicitado
    ongewenste e-mail, ongewenste post, ongewenste berichten, ongewenst, skräppost, skräp
    uønsket post, uønsket mail, uønsket e-post, uønsket, søppelpost, roskaposti, roskapostit
    wiadomości-śmieci, niechciane, nevyžádaná pošta, nevyžádaná, nevyžiadaná pošta, levélszemét
    e-mail nedorit, mesaje nesolicitate, neželjena pošta, vsiljena pošta, rämpspost, šlamštas
    mēstules, istenmeyen, istenmeyen e-posta, gereksiz, gereksiz e-posta, önemsiz e-posta, önemsiz
    ανεπιθύμητα, ανεπιθύμητη αλληλογραφία, спам, нежелательная почта, небажана пошта, нежелана поща
    דואר זבל, ספאם, الرسائل العشوائية, الرسائل غير المرغوب فيها, البريد العشوائي, هرزنامه
    البريد الإلكتروني غير الهام, स्पैम, สแปม, จดหมายขยะ, อีเมลขยะ, thư rác, email sampah
    迷惑メール, 迷惑メールフォルダ, 垃圾邮件, 垃圾郵件, 垃圾電郵, 垃圾信件, 스팸, 스팸함
    스팸편지함, 스팸메일함, 정크 메일, 정크
"""
_TRASH_NAMES = """
    trash, bin, deleted, deleted items, deleted messages, wastebasket, recycle bin, expunged
    papierkorb, gelöscht, gelöschte elemente, gelöschte objekte, gelöschte nachrichten, corbeille
    éléments supprimés, messages supprimés, papelera, elementos eliminados, elementos borrados
    eliminados, paperera, cestino, posta eliminata, elementi eliminati, lixeira, lixo, reciclagem
    caixote do lixo, itens excluídos, itens eliminados, itens apagados, prullenbak, prullenmand
    verwijderde items, papperskorg, papperskorgen, borttaget, borttagna objekt, papirkurv
    slettet post, slettede elementer, slettede beskeder, roskakori, poistetut, kosz
    elementy usunięte, usunięte wiadomości, koš, odstraněná pošta, odstraněné položky
    odstránené položky, kuka, törölt elemek, coș de gunoi, elemente șterse, smeće, smetnjak
    prügikast, çöp kutusu, çöp, silinmiş öğeler, κάδος απορριμμάτων, διαγραμμένα, корзина
    удаленные, кошик, видалені, кошче, אשפה, פריטים שנמחקו, المهملات, سلة المهملات
    العناصر المحذوفة, موارد حذف شده, ट्रैश, ถังขยะ, รายการที่ลบ, thùng rác, mục đã xóa, sampah
    ゴミ箱, ごみ箱, 削除済みアイテム, 已删除, 已删除邮件, 废纸篓, 废件箱, 垃圾桶, 刪除的郵件
    已刪除項目, 휴지통, 지운 편지함
"""
# Drafts, templates and outboxes.
_UNSENT_NAMES = """
    drafts, draft, entwürfe, entwurf, brouillons, brouillon, borradores, borrador, esborranys
    bozze, bozza, rascunhos, rascunho, concepten, utkast, kladder, kladd, luonnokset
    kopie robocze, wersje robocze, robocze, szkice, koncepty, piszkozatok, ciorne, skice, osnutki
    mustandid, taslaklar, πρόχειρα, черновики, черновик, чернетки, чернови, טיוטות, مسودات
    المسودات, ड्राफ़्ट, ฉบับร่าง, thư nháp, bản thảo, draf, 下書き, 草稿, 草稿箱, 草稿匣
    임시 보관함, postponed, postponed-msgs
    templates, vorlagen, modèles, plantillas, modelli, modelos, sjablonen, mallar, skabeloner
    maler, mallipohjat, szablony, šablony, sablonok, şablonlar, πρότυπα, шаблоны, шаблони
    テンプレート, 模板, 範本, 템플릿
    outbox, unsent messages, unsent, send later, postausgang, ausgang, boîte d'envoi
    messages en attente, bandeja de salida, posta in uscita, caixa de saída, a enviar, postvak uit
    utkorg, utkorgen, udbakke, utboks, lähtevät, skrzynka nadawcza, pošta k odeslání
    postázandó üzenetek, giden kutusu, εξερχόμενα, исходящие, вихідні, דואר יוצא, علبة الصادر
    送信トレイ, 发件箱, 寄件匣, 보낼 편지함
"""
# Virtual mail folders that duplicate the mail of all the others.
ALL_MAIL_NAMES = """
    all mail, all, alle nachrichten, alle e-mails, tous les messages, todos, todos los mensajes
    tutti i messaggi, todos os e-mails, todo o correio, alle e-mail, alle berichten, all e-post
    alle mails, kaikki viestit, wszystkie, všechny zprávy, összes levél, tüm postalar
    όλα τα μηνύματα, вся почта, уся пошта, すべてのメール, 所有邮件, 所有郵件, 전체보관함
"""
# Gmail's label for unread mail.
UNREAD_NAMES = """
    unread, ungelesen, non lus, non lu, no leídos, no leído, no llegits, da leggere, non letti
    non letto, não lida, não lidas, não lido, não lidos, ongelezen, oläst, olästa, ulæst, ulæste
    ulest, uleste, lukematon, lukemattomat, nieprzeczytane, nepřečtené, neprečítané, olvasatlan
    necitite, okunmamış, okunmadı, μη αναγνωσμένα, непрочитанные, непрочитанное, не прочитано
    непрочитані, לא נקרא, غير مقروءة, belum dibaca, chưa đọc, ยังไม่อ่าน, 未読, 未读, 未讀
    읽지 않음, 읽지 않은 메일
"""


def _normalise_name(name: str) -> str:
    """Keep only letters, so that "Junk E-mail", "junk_email" and "Junk-Email-2" are equal."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", name.casefold())))


@functools.cache
def _parse_name_list(name_list: str) -> frozenset[str]:
    return frozenset(map(_normalise_name, re.split("[,\n]", name_list))) - {""}


def is_known_name(name: str, name_list: str) -> bool:
    """Return whether `name` is in `name_list`, which is a constant such as JUNK_NAMES."""
    return _normalise_name(name) in _parse_name_list(name_list)


def _decode_utf7(match: re.Match[str]) -> str:
    """Decode IMAP's modified UTF-7, which has "&" for "+" and "," for "/" (RFC 3501, 5.1.3)."""
    try:
        return f"+{match[1].replace(',', '/')}-".encode().decode("utf-7") if match[1] else "&"
    except UnicodeError:
        return match[0]


def parse_mail_folder_name(file_name: str, *, is_maildir: bool = False) -> MailFolderName:
    """Return the components of the name that a mail client shows for a file or directory."""
    for suffix in _FILE_SUFFIXES:
        file_name = file_name.removesuffix(suffix)
    is_dotted = is_maildir or file_name.upper().startswith((".", "INBOX.", "["))
    components = filter(None, file_name.split(".") if is_dotted else [file_name])
    return tuple(re.sub("&([A-Za-z0-9+,]*)-", _decode_utf7, component) for component in components)


def get_default_role(component: str) -> Role | None:
    """Return the role of a name `component`, or None unless it names a special mail folder."""
    if is_known_name(component, JUNK_NAMES):
        return "spam"
    if is_known_name(component, _TRASH_NAMES) or is_known_name(component, _UNSENT_NAMES):
        return "skip"
    return None


def _normalise_components(name: Iterable[str]) -> MailFolderName:
    """Fold case, and split at dots too, so that an override can use the name on disk."""
    text = unicodedata.normalize("NFC", "/".join(name).casefold())
    return tuple(filter(None, re.split("[/.]", text)))


class RoleResolver:
    """The default roles, combined with the user's overrides."""

    def __init__(self, overrides: Mapping[str, str]) -> None:
        self._overrides: dict[MailFolderName, tuple[str, Role]] = {}
        for raw_name, role in overrides.items():
            if role not in ROLES:
                raise ValueError(
                    f"the role of folder {raw_name!r} must be ham, spam or skip, not {role!r}"
                )
            names = map(parse_mail_folder_name, raw_name.split("/"))
            key = _normalise_components(component for name in names for component in name)
            self._overrides[key] = raw_name, role
        self._matched_overrides: set[MailFolderName] = set()

    def _match_override(self, name: MailFolderName) -> Role | None:
        """Return the role of the longest override that is a suffix of `name`."""
        key = _normalise_components(name)
        suffixes = [key[i:] for i in range(len(key)) if key[i:] in self._overrides]
        self._matched_overrides.update(suffixes)
        return self._overrides[suffixes[0]][1] if suffixes else None

    def resolve_role(self, name: MailFolderName) -> tuple[Role, bool]:
        """Return a mail folder's role, which children inherit, and whether an override set it."""
        role: Role = "ham"
        is_override = False
        for depth, component in enumerate(name, 1):
            is_feeds = depth < len(name) and _FEEDS_PATH.search("/".join(name[:depth]))
            default_role = "skip" if is_feeds else get_default_role(component)
            if override_role := self._match_override(name[:depth]):
                role, is_override = override_role, True
            elif default_role and role != "skip":  # a junk folder in the trash is skipped too
                role, is_override = default_role, False
        return role, is_override

    def reject_unmatched_overrides(self, names: list[str]) -> None:
        """Raise MailboxError, listing `names`, if an override has matched nothing: it is a typo."""
        for key, (raw_name, _) in self._overrides.items():
            if key not in self._matched_overrides:
                raise MailboxError(
                    f"the account has no folder {raw_name!r}: it has {join_truncated(names)} "
                    "(fastnb train --account PATH --dry-run lists them)"
                )
